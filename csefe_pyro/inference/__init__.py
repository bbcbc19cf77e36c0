"""The marginal estimator, the objectives, and the SVI loop."""
