"""Labelled photos to an exported EAST text detector, through TFRecord pipelines that serve any data."""

from typing import TYPE_CHECKING

from tfpipe.lazy import lazy_names

__version__ = "0.1.0"

if TYPE_CHECKING:
    from tfpipe import estimator as estimator
    from tfpipe import memory as memory
    from tfpipe.east.decode import decode_maps as decode_maps
    from tfpipe.east.maps import make_maps as make_maps
    from tfpipe.errors import InputError as InputError

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "Detector": "tfpipe.inference.detector",
        "InputError": "tfpipe.errors",
        "Records": "tfpipe.records",
        "decode_maps": "tfpipe.east.decode",
        "east_dataset": "tfpipe.tasks.east.dataset",
        "estimator": "tfpipe.estimator",
        "make_maps": "tfpipe.east.maps",
        "memory": "tfpipe.memory",
        "read": "tfpipe.pipeline",
        "write": "tfpipe.records",
    },
)
