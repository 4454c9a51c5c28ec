"""A trained detector is one ONNX file that also says how it is to be used. This finds it and reads what it says."""

import hashlib
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tfpipe._common.files import PathLike, as_path, read_part
from tfpipe._common.output_folder import file_digest
from tfpipe._common.validation import as_plain, updated
from tfpipe.east.decode import Decoding
from tfpipe.east.scaling import Sizing, upgraded
from tfpipe.east.types import Geometry
from tfpipe.errors import InputError
from tfpipe.estimator import latest_export
from tfpipe.networks.backbones.table import BackboneName

_PACKAGE = Path(__file__).parents[1]
# The bundled recipes and models. A wheel carries them inside the package, and a checkout at its root.
MODELS_FOLDER = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"
DEFAULT_MODEL = "east-resnet18"

FORMAT_VERSION = 2
FLOAT_FILE, INT8_FILE = "model.onnx", "model.int8.onnx"
BEST_EXPORT = "best"
CHECKSUM_KEY, ORIGIN_KEY = "tfpipe.sha256", "tfpipe.origin"
_METADATA_KEY = "tfpipe"
_TAIL_BYTES = 4096
_DIGEST_LENGTH = 64
_logger = logging.getLogger(__name__)

WeightType = Literal["float", "int8"]


class DamagedModelError(InputError):
    """The model is at fault and not the image, so work on a folder of images stops at once."""


@dataclass(frozen=True)
class ModelDescription:
    backbone: BackboneName = "resnet18"
    geometry: Geometry = "RBOX"
    sizing: Sizing = Sizing()
    decoding: Decoding = Decoding()
    score_shift: float = 0.0
    """What has been added to the trained score's logit, to calibrate it."""

    def as_metadata(self) -> dict[str, str]:
        return {_METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **as_plain(self)})}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], path: PathLike) -> "ModelDescription":
        if _METADATA_KEY not in metadata:
            raise InputError(
                f"{path}: was not written by `tfpipe train` or `tfpipe export --format onnx` without `--boxes`."
            )
        try:
            values = json.loads(metadata[_METADATA_KEY])
            if (version := values.pop("format_version")) > FORMAT_VERSION:
                raise InputError(f"format version {version} is newer than this release reads; upgrade tfpipe.")
            return updated(cls(), {**values, "sizing": upgraded(values.get("sizing", {}))})
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{path}: its description cannot be read: {error}") from None


def read_model(path: Path) -> bytes:
    """The file's content, compared with its checksum. Files of version 1 have none."""
    content = path.read_bytes()
    start, checksum = _digest_entry(content, CHECKSUM_KEY)
    if checksum and checksum != hashlib.sha256(memoryview(content)[:start]).hexdigest():
        raise DamagedModelError(
            f"{path}: is damaged, for it does not match its checksum; copy or export it again. If it was changed on "
            f"purpose, remove its metadata entry `{CHECKSUM_KEY}`."
        )
    return content


def origin_of(path: Path) -> str:
    """What tells trained weights apart: a digest of the file that training wrote, which its exports carry along."""
    return _recorded_origin(path) or file_digest(path)


def find_model(model: PathLike | None, precision: WeightType | None = None) -> Path:
    """An ONNX file, a model folder, a training folder or a bundled model's name -> the ONNX file.

    Without a `precision`, a folder's INT8 file is taken where it has one that was made from its float file.
    """
    if precision not in (None, "float", "int8"):
        raise InputError(f"precision is {precision!r}; it must be float or int8.")
    path = MODELS_FOLDER / DEFAULT_MODEL if model is None else as_path(model)
    if path.is_file():
        return path
    if not path.exists():
        bundled = sorted(file.parent.name for file in MODELS_FOLDER.glob(f"*/{FLOAT_FILE}"))
        if str(model) not in bundled:
            raise InputError(f"{path}: no such model file or folder, nor a bundled model ({', '.join(bundled)}).")
        path = MODELS_FOLDER / path
    folder = latest_export(path, BEST_EXPORT) or path
    names = {None: (INT8_FILE, FLOAT_FILE), "float": (FLOAT_FILE,), "int8": (INT8_FILE,)}[precision]
    if precision != "float" and _is_stale(folder / INT8_FILE, folder / FLOAT_FILE):
        finding = (
            f"{folder / INT8_FILE}: was not made from the {FLOAT_FILE} beside it; remove it, and make it anew with "
            "`tfpipe export --format onnx --int8 PHOTOS`."
        )
        if precision == "int8":
            raise InputError(finding)
        _logger.warning("%s The float model is used.", finding)
        return folder / FLOAT_FILE
    for name in names:
        if (folder / name).is_file():
            return folder / name
    remedy = (
        "make one with `tfpipe export --format onnx --int8 PHOTOS`"
        if precision == "int8"
        else "training a text detector leaves one after its first evaluation"
    )
    raise InputError(f"{path}: holds no {names[-1]}; {remedy}.")


def _is_stale(int8_file: Path, float_file: Path) -> bool:
    if not (int8_file.is_file() and float_file.is_file()):
        return False
    if origin := _recorded_origin(int8_file):
        return origin != origin_of(float_file)
    # Version 1 names no origin, but is older than any later version.
    return bool(_recorded_origin(float_file))


def _recorded_origin(path: Path) -> str:
    tail = read_part(path, max(path.stat().st_size - _TAIL_BYTES, 0), _TAIL_BYTES)
    return _digest_entry(tail, ORIGIN_KEY)[1] or _digest_entry(tail, CHECKSUM_KEY)[1]


def _digest_entry(content: bytes, key: str) -> tuple[int, str]:
    """Where a metadata entry starts, and its value. These end the file, and so are found without parsing the model."""
    # Protobuf's tags and lengths: the entry in the model, then its key and its value.
    header = b"\x72%c\x0a%c%b\x12%c" % (len(key) + _DIGEST_LENGTH + 4, len(key), key.encode(), _DIGEST_LENGTH)
    start = content.rfind(header, -_TAIL_BYTES)
    if start < 0:
        return start, ""
    return start, content[start + len(header) :][:_DIGEST_LENGTH].decode("latin-1")
