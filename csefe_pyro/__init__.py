"""Embeddings with context selection (CS-EFE; Liu, Ruiz, Athey and Blei, NIPS 2017) on Pyro."""

import lazy_loader

__version__ = "0.4.0"

# Each name in __init__.pyi is imported when first used, so that the command line can start without torch.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("plots", "testing")]
