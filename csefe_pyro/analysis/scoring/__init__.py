"""How well a fit and its peers predict held-out rows."""
