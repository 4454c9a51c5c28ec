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
    from tfpipe.errors import TfpipeError as TfpipeError
    from tfpipe.inference.detector import Detector as Detector
    from tfpipe.inference.export.formats import export as export
    from tfpipe.pipeline import read as read
    from tfpipe.records import Records as Records
    from tfpipe.records import write as write
    from tfpipe.sources.labels import read_labels as read_labels
    from tfpipe.tasks.east.dataset import east_dataset as east_dataset
    from tfpipe.tasks.east.evaluation import evaluate as evaluate
    from tfpipe.tasks.training import train as train

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "Detector": "tfpipe.inference.detector",
        "InputError": "tfpipe.errors",
        "Records": "tfpipe.records",
        "TfpipeError": "tfpipe.errors",
        "decode_maps": "tfpipe.east.decode",
        "east_dataset": "tfpipe.tasks.east.dataset",
        "estimator": "tfpipe.estimator",
        "evaluate": "tfpipe.tasks.east.evaluation",
        "export": "tfpipe.inference.export.formats",
        "make_maps": "tfpipe.east.maps",
        "memory": "tfpipe.memory",
        "read": "tfpipe.pipeline",
        "read_labels": "tfpipe.sources.labels",
        "train": "tfpipe.tasks.training",
        "write": "tfpipe.records",
    },
)
