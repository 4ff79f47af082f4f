"""The electro-thermal drive of Glaser et al. (2016), with constants of our own, and a virtual test bench."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
