"""The default model against its peers and its controls."""
