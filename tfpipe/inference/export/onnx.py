"""Float ONNX: the model file as it is."""

import shutil
from pathlib import Path

from tfpipe.inference.export.formats import Source
from tfpipe.inference.network import Network


def write(source: Source, path: Path) -> None:
    shutil.copyfile(source.path, path)


load = Network
