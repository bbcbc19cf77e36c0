"""The Dataset, its facts, its preparation and its splits."""
