"""Terms that add to the predictor of either model."""
