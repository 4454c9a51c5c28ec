"""Labelled photos to an exported EAST text detector, through TFRecord pipelines that serve any data."""

import lazy_loader

__version__ = "0.3.0"

# The public names are in `__init__.pyi`. Each is imported on first use, so that importing this loads no framework.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
