"""The model of the paper, with its priors and its likelihoods."""
