"""Float ONNX: the model file itself."""

from pathlib import Path

import onnx

from tfpipe.inference.export.formats import Source
from tfpipe.inference.network import Network
from tfpipe.inference.onnx_graph import describe


def write(source: Source, path: Path) -> None:
    model = onnx.load_model_from_string(source.path.read_bytes())
    describe(model, source.description)
    path.write_bytes(model.SerializeToString())


load = Network
