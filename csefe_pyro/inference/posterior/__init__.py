"""The posterior of ``uncertainty=True``: refits with random weights, and the draws that answers take from them."""
