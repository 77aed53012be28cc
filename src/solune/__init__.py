"""Optical flow learned without labels."""

import lazy_loader

# `__init__.pyi` lists the public names. Each is imported on first use, since PyTorch takes seconds to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
