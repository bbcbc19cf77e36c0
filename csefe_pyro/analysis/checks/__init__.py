"""Checks of the guide, the posterior and the predictions, and their draws for ArviZ."""
