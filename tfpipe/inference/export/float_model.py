"""The float model that every export is made from."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from tfpipe.east.types import FloatArray, Image
from tfpipe.inference.model_file import ModelDescription
from tfpipe.inference.onnx_graph import describe, shifted_score

if TYPE_CHECKING:
    from tfpipe.frameworks import keras

Outputs = tuple[FloatArray, FloatArray]
Runner = Callable[[Image], Outputs]
"""An export loaded in its own runtime: an image -> its score and geometry, as `Network` gives them, or its boxes."""


@dataclass(frozen=True)
class FloatModel:
    path: Path
    description: ModelDescription
    weights: dict[str, FloatArray]

    @contextlib.contextmanager
    def keras_model(self) -> Iterator["keras.Model"]:
        """With its score shifted, as the file's is."""
        from tfpipe.networks.east import build_east

        model = build_east(self.description.backbone, self.description.geometry, self.weights)
        with shifted_score(model, self.description.score_shift):
            yield model

    def onnx_model(self) -> onnx.ModelProto:
        """The model file itself, with this description."""
        model = onnx.load_model_from_string(self.path.read_bytes())
        describe(model, self.description)
        return model
