"""Float ONNX: the model file itself."""

from pathlib import Path

import onnx

from tfpipe.inference.export.formats import FloatModel
from tfpipe.inference.model_file import origin_of
from tfpipe.inference.network import Network
from tfpipe.inference.onnx_graph import describe, with_checksum


def write(source: FloatModel, path: Path) -> None:
    model = onnx.load_model_from_string(source.path.read_bytes())
    describe(model, source.description)
    path.write_bytes(with_checksum(model, origin_of(source.path)))


load = Network
