"""Whether the effects of prices are recovered, and what prices gain and cost."""
