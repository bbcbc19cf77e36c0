"""Evaluation, and the answers that a fitted model gives."""
