"""Inverse uncertainty quantification: `fit` a surrogate, `identify` parameters, `calibrate` a population."""

import lazy_loader

from ._runtime.settings import configure, without_collection

configure()

# The public names are listed in __init__.pyi. Each loads on first use, so a job imports only what it needs.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = without_collection()(_load)
