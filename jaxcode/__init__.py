"""Models of how people encode a stimulus, decode it and choose.

In the examples, `jc` is this package and `pd` is pandas. `trials` is a small built-in experiment,
`fit` is a fit of `efficient` to it by prior, and `posterior` is a posterior of `constant`.

Names are imported when first used, so that the command line's help needs no JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
