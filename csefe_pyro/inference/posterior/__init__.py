"""The posterior over the point estimates of a trained model."""
