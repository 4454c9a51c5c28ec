import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import pytest

import tfpipe
from tfpipe.east.quads import clockwise
from tfpipe.inference.model_file import ModelDescription, find_model
from tfpipe.inference.onnx_graph import read_weights, write_model

LINES = ["Fresh bread every morning", "Market opens Sunday", "Coffee served upstairs"]


@pytest.fixture(scope="session")
def detector():
    return tfpipe.Detector()


@pytest.fixture(scope="session")
def trained():
    """The bundled model in Keras, without its score shift."""
    from tfpipe.networks.east import assign_weights, build_east

    description, weights = read_weights(find_model(None, "float"))
    model = build_east(description.backbone, description.geometry)
    assign_weights(model, weights)
    return model


@pytest.fixture(scope="session")
def sign():
    """A picture of ten words, and their quads in reading order."""
    image, font, quads = PIL.Image.new("RGB", (560, 240), (240, 236, 225)), PIL.ImageFont.load_default(32), []
    pen = PIL.ImageDraw.Draw(image)
    for row, line in enumerate(LINES):
        x = 30
        for word in line.split():
            pen.text((x, 25 + 70 * row), word, (20, 30, 60), font)
            left, top, right, bottom = pen.textbbox((x, 25 + 70 * row), word, font)
            quads.append([(left, top), (right, top), (right, bottom), (left, bottom)])
            x = right + 20
    return np.array(image), clockwise(quads)


@pytest.fixture(scope="session")
def shifted(tmp_path_factory, trained, sign):
    """A folder with a model whose score is shifted, and its INT8 form."""
    folder = tmp_path_factory.mktemp("shifted")
    write_model(trained, ModelDescription(score_shift=-1.5), folder / "model.onnx")
    PIL.Image.fromarray(sign[0]).save(folder / "sign.png")
    tfpipe.export(folder, "onnx", folder / "model.int8.onnx", int8_photos=folder)
    return folder
