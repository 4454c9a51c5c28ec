"""LiteRT (TensorFlow Lite), in float32, for any input size."""

import tempfile
import warnings
from pathlib import Path

from tfpipe.east.types import Image
from tfpipe.frameworks import native_stderr_held, tf
from tfpipe.inference.export import savedmodel
from tfpipe.inference.export.float_model import FloatModel, Outputs, Runner


def write(source: FloatModel, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, native_stderr_held():
        savedmodel.write(source, Path(folder))
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=["serving_default"])
        path.write_bytes(converter.convert())


def load(path: Path) -> Runner:
    with warnings.catch_warnings(action="ignore"), native_stderr_held():
        runner = tf.lite.Interpreter(model_content=path.read_bytes()).get_signature_runner()

    def run(image: Image) -> Outputs:
        with native_stderr_held():
            maps = runner(images=image[None])
        return maps["score"][0], maps["geometry"][0]

    return run
