"""Other people's benchmarks, on their splits and by their measures."""
