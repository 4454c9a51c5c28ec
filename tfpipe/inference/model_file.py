"""A trained detector is one ONNX file that also says how it is to be used. This finds it and reads what it says."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tfpipe.bundled import DEFAULT_MODEL, MODELS_FOLDER
from tfpipe.east.decode import Decoding
from tfpipe.east.sizing import Sizing
from tfpipe.east.types import Backbone, Geometry
from tfpipe.errors import InputError
from tfpipe.estimator import latest_export
from tfpipe.files import PathLike
from tfpipe.settings import as_plain, updated

FORMAT_VERSION = 1
FLOAT_FILE, INT8_FILE = "model.onnx", "model.int8.onnx"
BEST_EXPORT = "best"
_METADATA_KEY = "tfpipe"

Precision = Literal["float", "int8"]


@dataclass(frozen=True)
class ModelDescription:
    backbone: Backbone = "resnet18"
    geometry: Geometry = "RBOX"
    sizing: Sizing = Sizing()
    decoding: Decoding = Decoding()

    def as_metadata(self) -> dict[str, str]:
        return {_METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **as_plain(self)})}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], path: Path) -> "ModelDescription":
        if _METADATA_KEY not in metadata:
            raise InputError(f"{path}: was not written by `tfpipe train` or `tfpipe export --format onnx`.")
        try:
            values = json.loads(metadata[_METADATA_KEY])
            if (version := values.pop("format_version")) > FORMAT_VERSION:
                raise InputError(f"format version {version} is newer than this release reads; upgrade tfpipe.")
            return updated(cls(), values)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path}: its description cannot be read: {error}") from None


def find_model(model: PathLike | None, precision: Precision | None = None) -> Path:
    """An ONNX file, a model folder, a training folder or a bundled model's name -> the ONNX file.

    Without a `precision`, a folder's INT8 file is taken where it has one.
    """
    if precision not in (None, "float", "int8"):
        raise InputError(f"precision is {precision!r}; it must be float or int8.")
    path = MODELS_FOLDER / DEFAULT_MODEL if model is None else Path(model)
    if path.is_file():
        return path
    if not path.exists():
        bundled = sorted(file.parent.name for file in MODELS_FOLDER.glob(f"*/{FLOAT_FILE}"))
        if str(model) not in bundled:
            raise InputError(f"{path}: no such model file or folder, nor a bundled model ({', '.join(bundled)}).")
        path = MODELS_FOLDER / path
    folder = latest_export(path, BEST_EXPORT) or path
    names = {None: (INT8_FILE, FLOAT_FILE), "float": (FLOAT_FILE,), "int8": (INT8_FILE,)}[precision]
    for name in names:
        if (folder / name).is_file():
            return folder / name
    remedy = (
        "make one with `tfpipe export --format onnx --int8 PHOTOS`"
        if precision == "int8"
        else "training a text detector leaves one after its first evaluation"
    )
    raise InputError(f"{path}: holds no {names[-1]}; {remedy}.")
