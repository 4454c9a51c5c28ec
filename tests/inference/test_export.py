import warnings

import cv2
import numpy as np
import PIL.Image
import pytest

import tfpipe
from tfpipe.east.metric import same_boxes
from tfpipe.east.quads import clockwise
from tfpipe.frameworks import onnxruntime
from tfpipe.inference.export import int8, opencv, rewrites
from tfpipe.inference.export.float_model import FloatModel
from tfpipe.inference.model_file import ModelDescription, find_model
from tfpipe.inference.network import Network
from tfpipe.inference.onnx_graph import east_onnx, read_weights, shifted_score
from tfpipe.networks.east import build_east
from tfpipe.sources.images import read_image
from tfpipe.sources.synthetic import Scenes


def test_the_tflite_export_gives_the_models_maps_in_its_own_runtime(cli, tmp_path):
    result = cli("export", "--format", "tflite", "--out", tmp_path / "out", "--json")
    assert result.json["difference"] < 1e-4
    assert result.json["bytes"] > 20e6


def test_the_tflite_export_can_have_a_fixed_size(cli, tmp_path):
    from tfpipe.frameworks import tf

    result = cli("export", "--format", "tflite", "--size", "160x96", "--out", tmp_path / "out", "--json")
    assert result.json["difference"] < 1e-4
    with warnings.catch_warnings(action="ignore"):
        interpreter = tf.lite.Interpreter(str(tmp_path / "out"))
    assert list(interpreter.get_input_details()[0]["shape_signature"]) == [1, 96, 160, 3]
    assert all(min(tensor["shape_signature"], default=1) > 0 for tensor in interpreter.get_tensor_details())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("tflite --size 1280x720", "such as 1280x736"),
        ("tflite --size 0x99999", "such as 32x4096"),
        ("tflite --size 640", "the width and the height"),
        ("onnx --size 640x640", "--size goes with --format tflite"),
        ("opencv --boxes", "--boxes goes with --format onnx or savedmodel"),
        ("savedmodel --threshold 0.6", "--threshold without --boxes"),
    ],
)
def test_an_option_that_cannot_work_is_refused_with_the_remedy(cli, tmp_path, words, message):
    result = cli("export", "--out", tmp_path / "out", "--format", *words.split())
    assert result.exit_code == 2
    assert message in " ".join(result.stderr.split())


def test_the_onnx_export_gives_the_keras_networks_maps_in_a_bare_session(cli, tmp_path, trained, sign):
    result = cli("export", "--format", "onnx", "--out", tmp_path / "east.onnx", "--json")
    assert result.json["difference"] < 1e-4
    assert result.json["bytes"] > 20e6
    images = np.stack([sign[0][:64, :256], sign[0][96:160, :256]])
    session = onnxruntime.InferenceSession(tmp_path / "east.onnx")
    score, geometry = session.run(["score", "geometry"], {"images": images})
    with shifted_score(trained, Network(find_model(None, "float")).description.score_shift):
        expected = {name: np.asarray(array) for name, array in trained(images).items()}
    is_text = expected["score"][..., 0] > 0.5
    assert is_text.any()
    np.testing.assert_allclose(score, expected["score"], atol=1e-3)
    np.testing.assert_allclose(geometry[is_text], expected["geometry"][is_text], rtol=1e-3, atol=1e-2)


def test_opencv_finds_each_word_once_at_the_thresholds_of_its_tutorial(cli, tmp_path, sign):
    assert cli("export", "--format", "opencv", "--out", tmp_path / "east.onnx").exit_code == 0
    model = cv2.dnn.TextDetectionModel_EAST(str(tmp_path / "east.onnx"))
    model.setConfidenceThreshold(0.5).setNMSThreshold(0.4).setInputParams(1.0, (576, 256), opencv.MEAN, True)
    quads, _ = model.detect(sign[0][..., ::-1].copy())
    stretched = sign[1] * (576 / 560, 256 / 240)
    assert len(quads) == len(set(same_boxes(sign[1], clockwise(quads))[0])) == 10
    # Only a word's best cells pass, and their boxes are right without any merging.
    score, geometry = opencv.load(tmp_path / "east.onnx")(cv2.resize(sign[0], (576, 256)))
    assert 10 <= np.count_nonzero(score > 0.5) < 100
    assert len(same_boxes(stretched, tfpipe.decode_maps(score, geometry, cell_threshold=0.5).quads)[0]) == 10


def test_old_scripts_find_their_output_names_and_the_shifted_score(cli, shifted, tmp_path):
    result = cli("export", shifted, "--format", "opencv", "--legacy-names", "--out", tmp_path / "east.onnx", "--json")
    assert result.exit_code == 0
    assert result.json["difference"] < 1e-4
    net = cv2.dnn.readNet(str(tmp_path / "east.onnx"))
    net.setInput(np.zeros((1, 3, 64, 96), np.float32))
    score, geometry = net.forward(["feature_fusion/Conv_7/Sigmoid", "feature_fusion/concat_3"])
    assert (score.shape, geometry.shape) == ((1, 1, 16, 24), (1, 5, 16, 24))


def test_int8_is_smaller_and_finds_the_same_words(cli, tmp_path, sign):
    PIL.Image.fromarray(sign[0]).save(tmp_path / "sign.png")
    result = cli(
        "export", "--format", "onnx", "--int8", tmp_path, "--threshold", 0.4, "--out", tmp_path / "small.onnx", "--json"
    )
    assert tfpipe.Detector(tmp_path / "small.onnx").decoding.box_threshold == 0.4
    assert result.json["bytes"] < 14e6
    assert len(same_boxes(sign[1], tfpipe.Detector(tmp_path / "small.onnx")(sign[0]).quads)[0]) == 10
    assert (
        "is an INT8 model" in cli("export", tmp_path / "small.onnx", "--format", "onnx", "--out", tmp_path / "x").stderr
    )


def test_an_export_that_differs_is_not_kept(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(
        opencv, "load", lambda path, load=opencv.load: lambda image: load(path)(image[..., ::-1].copy())
    )
    result = cli("export", "--format", "opencv", "--out", tmp_path / "east.onnx")
    assert result.exit_code == 2
    assert "differs" in result.stderr
    assert not list(tmp_path.iterdir())


def test_an_onnx_export_can_carry_another_threshold(cli, tmp_path):
    assert cli("export", "--format", "onnx", "--threshold", 0.6, "--out", tmp_path / "a.onnx").exit_code == 0
    assert tfpipe.Detector(tmp_path / "a.onnx").decoding.box_threshold == 0.6
    assert "--format onnx" in cli("export", "--format", "opencv", "--threshold", 0.6, "--out", tmp_path / "b").stderr


def test_nothing_is_overwritten(cli, tmp_path):
    (tmp_path / "mine").write_text("kept")
    assert cli("export", "--format", "onnx", "--out", tmp_path / "mine").exit_code == 2
    assert (tmp_path / "mine").read_text() == "kept"


def test_the_model_file_holds_the_keras_network_and_gives_its_weights_back(tmp_path):
    model, description = build_east("resnet50", "QUAD"), ModelDescription("resnet50", "QUAD")
    (tmp_path / "model.onnx").write_bytes(east_onnx(model, description, np.float32).SerializeToString())
    image = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    expected = model(np.stack([image, image]))["geometry"].numpy()[0]
    np.testing.assert_allclose(Network(tmp_path / "model.onnx")(image)[1], expected, atol=1e-3 * np.abs(expected).max())
    read_description, weights = read_weights(tmp_path / "model.onnx")
    assert read_description == description
    assert weights.keys() == {weight.path for weight in model.weights}
    assert all((weights[weight.path] == weight.numpy()).all() for weight in model.weights)


def test_the_int8_stem_is_the_same_function_but_for_the_grey_that_pads_it(tmp_path):
    folded = int8.rewritten(FloatModel(find_model(None, "float"), ModelDescription(), {}), tmp_path / "folded.onnx")
    assert "Mul" not in [node.op_type for node in folded.graph.node[:9]]
    image = read_image(Scenes()[1].image)
    for found, expected in zip(
        Network(tmp_path / "folded.onnx")(image), Network(find_model(None, "float"))(image), strict=True
    ):
        np.testing.assert_allclose(found[48:-48, 48:-48], expected[48:-48, 48:-48], rtol=0.03, atol=0.01)


@pytest.mark.parametrize("geometry", ["RBOX", "QUAD"])
def test_the_rewritten_merges_and_heads_give_the_same_maps_up_to_the_edges(tmp_path, monkeypatch, geometry):
    monkeypatch.setattr(rewrites, "rewrite_stem", lambda model: None)
    weights = read_weights(find_model("east-small", "float"))[1]
    shared = {name: array for name, array in weights.items() if geometry == "RBOX" or "_head" not in name}
    description, source = ModelDescription("resnet18-half", geometry), tmp_path / "model.onnx"
    source.write_bytes(east_onnx(build_east("resnet18-half", geometry, shared), description).SerializeToString())
    model = int8.rewritten(FloatModel(source, description, {}), tmp_path / "rewritten.onnx")
    assert not {"Resize", "BatchNormalization"} & {node.op_type for node in model.graph.node}
    for height, width in ((32, 32), (96, 160)):
        image = np.ascontiguousarray(read_image(Scenes()[1].image)[:height, :width])
        for found, expected in zip(Network(tmp_path / "rewritten.onnx")(image), Network(source)(image), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("export_format", ["onnx", "savedmodel"])
def test_an_export_with_the_shifted_score_replaces_an_earlier_one_unless_that_was_changed(
    cli, shifted, tmp_path, export_format
):
    out = tmp_path / "out"
    command = ("export", "--format", export_format, "--out", out)
    assert cli("export", "--format", "onnx", "--threshold", 0.6, "--out", out).exit_code == 0
    assert "is the model that is being exported" in cli(*command, out).stderr
    result = cli(*command, shifted, "--json")
    assert result.exit_code == 0
    assert result.json["difference"] < 1e-4
    assert result.json["bytes"] > 20e6
    changed = out / "notes.txt" if export_format == "savedmodel" else out
    changed.write_text("mine")
    assert "changed since" in cli(*command).stderr
    assert changed.read_text() == "mine"


def test_an_export_to_a_url_that_is_no_bucket_is_refused(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "is a URL" in cli("export", "--format", "onnx", "--out", "ftp://host/east.onnx").stderr
    assert not list(tmp_path.iterdir())
