"""Saved runs, checkpoints and exports."""
