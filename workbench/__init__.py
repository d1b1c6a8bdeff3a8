"""Write, run, debug and tune Metal kernels, on a Mac or off one.

The names in ``__all__`` are the public interface. Every module of the package is private.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if "ipython" not in name]
