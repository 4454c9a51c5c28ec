"""A SavedModel with one signature, for TensorFlow and TensorFlow Serving."""

from pathlib import Path

import numpy as np

from tfpipe.east.types import Image
from tfpipe.estimator.exporters import write_saved_model
from tfpipe.frameworks import tf
from tfpipe.inference.export.float_model import FloatModel, Outputs, Runner


def write(source: FloatModel, path: Path) -> None:
    with source.keras_model() as model:
        write_saved_model(model, path)


def load(path: Path) -> Runner:
    loaded = tf.saved_model.load(str(path))

    def run(image: Image) -> Outputs:
        # Twice, because oneDNN can be hundreds of times slower on a batch of one.
        maps = loaded.signatures["serving_default"](images=np.stack([image, image]))
        return maps["score"].numpy()[0], maps["geometry"].numpy()[0]

    return run
