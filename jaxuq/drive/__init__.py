"""The electro-thermal drive of Glaser et al. (2016), with constants of our own, and a virtual test bench."""

import lazy_loader

from .._runtime.settings import without_collection

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = without_collection()(_load)
