"""What the user holds: fit, Fit, load and the presets."""

import lazy_loader

# For ``cs.plots``, which the package looks up here.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["plots"])
