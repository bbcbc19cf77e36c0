"""What the user holds: fit, Fit, load and the presets."""
