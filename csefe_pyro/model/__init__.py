"""The Pyro model, with its priors and likelihoods."""
