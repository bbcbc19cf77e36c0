"""Embeddings with context selection (CS-EFE) on Pyro."""
