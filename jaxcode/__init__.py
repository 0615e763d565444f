"""Models of how people encode a stimulus, decode it and choose.

Names are imported when first used, so that the command line's help needs no JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
