"""Pyro distributions over non-empty subsets of a context, and over the values of targets."""
