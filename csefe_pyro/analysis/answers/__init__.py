"""What a fit says about baskets and items."""
