"""A CTC text recogniser of the PP-OCR kind: finding its files, and turning a strip of pixels into letters."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from tfpipe._common.files import PathLike
from tfpipe._common.hub import hub_folder
from tfpipe.east.types import FloatArray, Image
from tfpipe.errors import InputError
from tfpipe.inference.model_file import DamagedModelError
from tfpipe.inference.network import Session

_MODEL_FILE, _SETTINGS_FILE = "inference.onnx", "inference.yml"
_CHARACTERS_KEY = "character"
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.onnx)")
_USUAL_HEIGHT_PX, _TRIAL_WIDTH_PX = 48, 96
_MAX_SETTINGS_BYTES = 4 * 2**20


class Letters(NamedTuple):
    """What was read in a strip. Places run from 0 at its left end to 1 at its right."""

    letters: np.ndarray
    places: FloatArray
    confidences: FloatArray
    spaces: FloatArray
    """[steps]: the probability of a space at each of the recogniser's even steps along the strip."""


class Recognizer:
    """Takes BGR from -1 to 1 as [1, 3, height, width], and gives [1, steps, classes], where class 0 is CTC's blank.

    A call runs on one thread, since strips are small and there are many.
    """

    def __init__(self, model: PathLike) -> None:
        self.path = find_recognizer(model)
        self._session = Session(self.path.read_bytes(), str(self.path), threads=1)
        runtime = self._session.runtime
        first, *others = runtime.get_inputs()
        if others or first.type != "tensor(float)" or len(first.shape) != 4 or _fixed(first.shape[1]) not in (3, None):
            raise self._wrong_kind(f"takes {first.type} {first.shape}, not one float [batch, 3, height, width]")
        self._input = first.name
        written = runtime.get_modelmeta().custom_metadata_map.get(_CHARACTERS_KEY)
        characters, height = (re.findall(r"[^\r\n]+", written), None) if written else _settings(self.path)
        self.height = _fixed(first.shape[2]) or height or _USUAL_HEIGHT_PX
        self.width = _fixed(first.shape[3])
        """None where a strip may have any width."""
        trial = self._run(np.zeros((self.height, self.width or _TRIAL_WIDTH_PX, 3), np.uint8))
        if trial.ndim != 3 or len(trial) != 1:
            raise self._wrong_kind(f"gives {list(trial.shape)}, not [batch, steps, classes]")
        # PaddleOCR leaves the blank out of the list, and the space too, which is the last class if there is one.
        if (classes := trial.shape[2]) - len(characters) not in (1, 2):
            raise InputError(
                f"{self.path}: has {classes:,} classes, which does not fit its list of {len(characters):,} characters "
                f"and a blank; use the {_SETTINGS_FILE} that came with this model."
            )
        self._letters = np.array(["", *characters, " "][:classes], object)
        self._spaces = np.flatnonzero(self._letters == " ")
        self._gives_logits = trial.min() < 0 or not np.allclose(trial.sum(axis=2), 1, atol=0.02)

    def __call__(self, strip: Image) -> Letters:
        """`strip` is `height` high, and no wider than `width`."""
        width = strip.shape[1]
        padded = np.pad(strip, ((0, 0), (0, self.width - width), (0, 0)), constant_values=128) if self.width else strip
        steps = self._run(padded)[0]
        steps = steps[: max(round(len(steps) * width / padded.shape[1]), 1)]
        if self._gives_logits:
            steps = np.exp(steps - steps.max(axis=1, keepdims=True))
            steps /= steps.sum(axis=1, keepdims=True)
        classes = steps.argmax(axis=1)
        best = steps[np.arange(len(steps)), classes]
        if np.isnan(best).any():
            raise DamagedModelError(f"{self.path}: gives scores that are not numbers; its weights are damaged.")
        # A run of one class is one letter.
        starts = np.flatnonzero(np.diff(classes, prepend=-1))
        places = (starts + np.append(starts[1:], len(steps))) / (2 * len(steps))
        kept = classes[starts] > 0
        return Letters(
            self._letters[classes[starts][kept]],
            places[kept].astype(np.float32),
            np.maximum.reduceat(best, starts)[kept],
            steps[:, self._spaces].sum(axis=1),
        )

    def _run(self, strip: Image) -> FloatArray:
        planes = strip.transpose(2, 0, 1)[None, ::-1] / np.float32(127.5) - 1
        try:
            return self._session.runtime.run(None, {self._input: planes})[0]
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise self._wrong_kind(f"fails on a strip of {strip.shape[1]}x{strip.shape[0]} pixels ({error})") from None

    def _wrong_kind(self, finding: str) -> DamagedModelError:
        return DamagedModelError(f"{self.path}: {finding}; name a text recogniser of the PP-OCR kind.")


def _fixed(dimension: object) -> int | None:
    return dimension if isinstance(dimension, int) and dimension > 0 else None


def _settings(model: Path) -> tuple[list[str], int | None]:
    """The characters, and the height of a strip if it is stated, from the file that PaddleOCR exports with a model."""
    path = model.with_name(_SETTINGS_FILE)
    if not path.is_file():
        raise InputError(
            f"{model}: has no `{_CHARACTERS_KEY}` in its metadata and no {_SETTINGS_FILE} beside it, so its characters "
            "are unknown; if it is a text recogniser, put the file that came with it there."
        )
    if path.stat().st_size > _MAX_SETTINGS_BYTES:
        raise InputError(f"{path}: is over {_MAX_SETTINGS_BYTES:,} bytes, the limit; use the model's own file.")
    try:
        # The base loader keeps every value as text, where another would make a number of 1 and nothing of ~.
        settings: Any = yaml.load(path.read_bytes(), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        characters = settings["PostProcess"]["character_dict"]
        if not isinstance(characters, list) or not all(isinstance(character, str) for character in characters):
            raise TypeError
        steps = (settings.get("PreProcess") or {}).get("transform_ops") or ()
        heights = [int(step["RecResizeImg"]["image_shape"][1]) for step in steps if "RecResizeImg" in step]
    except yaml.YAMLError as error:
        raise InputError(f"{path}: is not valid YAML ({' '.join(str(error).split())}); copy it again.") from None
    except LookupError, TypeError, ValueError, AttributeError:
        raise InputError(
            f"{path}: is not a text recogniser's, which lists `character_dict` under `PostProcess`; name a recogniser "
            "(`rec`), with the file that came with it."
        ) from None
    return characters, next(iter(heights), None)


def find_recognizer(model: PathLike) -> Path:
    """An ONNX file, a folder with one, or a Hugging Face repository as `owner/name` -> the ONNX file."""
    path = Path(os.path.expanduser(model))  # noqa: PTH111
    # A slip in a path below a folder that exists is not sent to the hub.
    if isinstance(model, str) and _REPOSITORY.fullmatch(model) and not path.parent.exists():
        remedy = "it is no file or folder here either, so check the name and the connection"
        path = hub_folder(model, [_MODEL_FILE, _SETTINGS_FILE], "the recogniser", remedy) / _MODEL_FILE
        if not path.is_file():
            raise InputError(
                f"{model}: has no {_MODEL_FILE}; name a repository that has, or download a model and name its file."
            )
    if path.is_file():
        return path
    if not path.is_dir():
        raise InputError(f"{model}: no such file or folder; name a recogniser's, or a Hugging Face repository.")
    files = [path / _MODEL_FILE] if (path / _MODEL_FILE).is_file() else sorted(path.glob("[!.]*.onnx"))
    if not files:
        raise InputError(f"{model}: holds no .onnx file; take a recogniser that has been converted to ONNX.")
    if len(files) > 1:
        raise InputError(f"{model}: holds several models ({', '.join(file.name for file in files)}); name one file.")
    return files[0]
