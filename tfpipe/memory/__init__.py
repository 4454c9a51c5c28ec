"""Is it a leak, of what kind, and where? Record, judge, locate and report, for any iterable, loop or process."""

import lazy_loader

# The public names are in `__init__.pyi`. Each is imported on first use, so that importing this loads no framework.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
