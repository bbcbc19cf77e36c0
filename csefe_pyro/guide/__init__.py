"""Amortized guides over the selections."""
