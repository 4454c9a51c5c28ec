import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import PIL.Image
import pytest

import tfpipe
from tfpipe.frameworks import keras
from tfpipe.inference import onnx_graph
from tfpipe.inference.model_file import ModelDescription, find_model
from tfpipe.inference.network import Network
from tfpipe.inference.onnx_graph import east_onnx, read_weights
from tfpipe.networks.east import build_east

layers = keras.layers
NOISE = np.random.default_rng(1).integers(0, 256, (32, 64, 3), np.uint8)


def small_network(*middle):
    images = keras.Input((None, None, 3), dtype="uint8", name="images")
    features = layers.Conv2D(4, 3, padding="same")(layers.Rescaling(0.1)(images))
    for layer in middle:
        features = layer(features)
    score = layers.Conv2D(1, 1, activation="sigmoid", name="score_head")(features)
    return keras.Model(images, {"score": score, "geometry": layers.Conv2D(5, 1)(features)})


def padded_and_not(features):
    padded = layers.Conv2D(4, 3)(layers.ZeroPadding2D(1)(features))
    return layers.Add()([padded, layers.Conv2D(4, 1)(features), layers.Conv2D(4, 3, padding="same")(features)])


@pytest.mark.parametrize(
    "middle",
    [
        [layers.ReLU(6)],
        [layers.UpSampling2D((2, 3), interpolation="nearest")],
        [layers.Conv2D(4, 3, padding="same", dilation_rate=(2, 3))],
        [layers.Conv2D(4, (2, 5), padding="same", groups=2, activation="relu")],
        [layers.ZeroPadding2D(((0, 1), (2, 3))), layers.Conv2D(4, 3, 2)],
        [layers.MaxPooling2D(2)],
        [padded_and_not],
    ],
)
def test_the_onnx_writer_writes_a_layers_settings(middle):
    model = small_network(*middle)
    network = Network(east_onnx(model, ModelDescription(), np.float32).SerializeToString())
    np.testing.assert_allclose(network(NOISE)[1], model(np.stack([NOISE, NOISE]))["geometry"][0], atol=1e-3)


@pytest.mark.parametrize(
    ("middle", "finding"),
    [
        ([layers.ReLU(negative_slope=0.1)], "negative_slope=0.1"),
        ([layers.UpSampling2D(interpolation="bicubic")], "interpolation='bicubic'"),
        ([layers.Conv2D(4, 3, 2, "same")], "strides and padding='same'"),
        ([layers.Conv2D(4, 1, activation="gelu")], "activation='gelu'"),
        ([layers.ZeroPadding2D(1), layers.MaxPooling2D(3)], "does not follow a ReLU"),
        ([layers.ZeroPadding2D(1), layers.ReLU()], "follows zero padding"),
        ([lambda features: layers.Concatenate(axis=1)([features, features])], "axis=1"),
        ([lambda features: features * 2], "bare operation"),
        ([layers.Conv2D(4, 1)] * 2, "second call"),
        ([layers.AveragePooling2D(2)], "is a AveragePooling2D"),
    ],
)
def test_the_onnx_writer_refuses_what_it_cannot_write(middle, finding):
    with pytest.raises(tfpipe.TfpipeError, match=finding):
        east_onnx(small_network(*middle), ModelDescription())


def as_version_1(source, target):
    graph = onnx.load(source)
    onnx.helper.set_model_props(graph, {"tfpipe": json.dumps({"format_version": 1})})
    onnx.save(graph, target)


def overwrite_4_kib(source, target):
    content = bytearray(source.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 4096] = np.random.default_rng(0).bytes(4096)
    target.write_bytes(content)


def test_a_model_file_that_differs_from_its_keras_model_is_not_written(trained, tmp_path, monkeypatch):
    monkeypatch.setitem(onnx_graph._RESIZE_MODES, "bilinear", "nearest")
    with pytest.raises(tfpipe.TfpipeError, match="differs from the Keras model's"):
        onnx_graph.write_model(trained, ModelDescription(), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_an_untrained_network_is_written_and_keeps_its_weights(tmp_path):
    model = build_east("resnet34")
    before = model.get_weights()
    onnx_graph.write_model(model, ModelDescription("resnet34", score_shift=2), tmp_path / "model.onnx")
    assert all(map(np.array_equal, before, model.get_weights(), strict=True))


def test_the_score_shift_is_in_the_maps_but_not_in_the_weights_to_train_on(trained, shifted, sign):
    image = sign[0][:64, :256]
    score = np.asarray(trained(np.stack([image, image]))["score"][0], float)
    expected = score / (score + (1 - score) * np.exp(1.5))
    np.testing.assert_allclose(Network(shifted / "model.onnx")(image)[0], expected, atol=1e-3)
    assert np.abs(Network(shifted / "model.int8.onnx")(image)[0] - expected).sum() < np.abs(score - expected).sum() / 2
    bias = read_weights(shifted / "model.onnx")[1]["score_head/bias"]
    np.testing.assert_allclose(bias, trained.get_layer("score_head").bias.numpy(), atol=1e-6)


@pytest.mark.parametrize("name", ["model.onnx", "model.int8.onnx"])
def test_a_model_with_some_weights_overwritten_is_an_error(cli, shifted, tmp_path, name):
    overwrite_4_kib(shifted / name, tmp_path / name)
    result = cli("detect", shifted / "sign.png", "--model", tmp_path / name, "--out", tmp_path / "out")
    assert result.exit_code == 2
    assert "does not match its checksum" in result.stderr


def test_version_1_loads_and_its_damage_shows_without_a_checksum(tmp_path, sign):
    as_version_1(find_model(None, "float"), tmp_path / "old.onnx")
    assert len(tfpipe.Detector(tmp_path / "old.onnx")(sign[0]).quads) == 10
    overwrite_4_kib(tmp_path / "old.onnx", tmp_path / "old.onnx")
    with pytest.raises(tfpipe.InputError, match="damaged"):
        tfpipe.Detector(tmp_path / "old.onnx")(sign[0])
    with pytest.raises(tfpipe.InputError, match="damaged"):
        read_weights(tmp_path / "old.onnx")


def test_an_int8_file_is_used_only_beside_the_weights_that_it_was_made_from(shifted, tmp_path):
    int8_file, float_file = tmp_path / "model.int8.onnx", tmp_path / "model.onnx"
    shutil.copy(shifted / int8_file.name, int8_file)
    tfpipe.export(shifted, "onnx", float_file, box_threshold=0.6)
    assert find_model(shifted).name == find_model(tmp_path).name == int8_file.name

    shutil.copy(find_model(None, "float"), float_file)
    assert find_model(tmp_path) == float_file
    with pytest.raises(tfpipe.InputError, match=r"not made from the model\.onnx beside it"):
        find_model(tmp_path, "int8")


def test_an_int8_file_of_version_1_is_not_used_for_a_later_float_file(shifted, tmp_path):
    for name in ("model.onnx", "model.int8.onnx"):
        as_version_1(shifted / name, tmp_path / name)
    assert find_model(tmp_path).name == "model.int8.onnx"
    shutil.copy(shifted / "model.onnx", tmp_path)
    assert find_model(tmp_path).name == "model.onnx"


FORKS = """
import multiprocessing, os, signal, sys, tfpipe
detector, image = tfpipe.Detector(), sys.argv[1]
assert len(detector(image).quads) == 10
for uses_it in (False, True):
    if not os.fork():
        signal.alarm(30)
        sys.exit(uses_it and len(detector(image).quads) != 10)
    assert os.wait()[1] == 0
for method in ("fork", "spawn"):
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert [len(found.quads) for found in pool.map(detector, [image] * 2)] == [10, 10]
"""


def test_a_detector_works_in_a_forked_child_and_in_a_pool(tmp_path, sign):
    PIL.Image.fromarray(sign[0]).save(tmp_path / "sign.png")
    subprocess.run([sys.executable, "-c", FORKS, tmp_path / "sign.png"], check=True, timeout=120)
