import cv2
import numpy as np
import onnx
import PIL.Image
import pytest

import tfpipe
from tfpipe.east.maps import make_maps
from tfpipe.east.metric import same_boxes
from tfpipe.east.quads import clockwise, signed_areas
from tfpipe.east.scaling import OWN_SIZE
from tfpipe.frameworks import onnxruntime
from tfpipe.inference.export.boxes import with_boxes
from tfpipe.inference.model_file import ModelDescription
from tfpipe.inference.onnx_graph import GraphWriter


def boxes_of(session, image):
    return session.run(["quads", "scores"], {"images": image[None]})


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    path = tmp_path_factory.mktemp("boxes") / "east.onnx"
    tfpipe.export(None, "onnx", path, boxes=True)
    onnx.checker.check_model(path)
    return onnxruntime.InferenceSession(path)


def decoded(maps, geometry):
    """The boxes of the graph around a network that gives these maps whatever it sees."""
    writer = GraphWriter(np.float32)
    writer.node("Identity", [writer.constant("fixed_score", 0.98 * maps.score[None, ..., None])], "score")
    writer.node("Identity", [writer.constant("fixed_geometry", maps.geometry[None])], "geometry")
    graph = with_boxes(writer.finish([], []), ModelDescription(geometry=geometry, sizing=OWN_SIZE))
    image = np.zeros((*np.multiply(maps.score.shape, 4), 3), np.uint8)
    return boxes_of(onnxruntime.InferenceSession(graph.SerializeToString()), image)[0]


@pytest.mark.parametrize("geometry", ["RBOX", "QUAD"])
@pytest.mark.parametrize("degrees", [0, 40, 80])
def test_perfect_maps_give_their_boxes_back_though_slanted_lines_lie_close(geometry, degrees):
    across = np.array([-np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])
    lines = clockwise([cv2.boxPoints((tuple(160 + 24 * row * across), (200, 20), degrees)) for row in range(-2, 3)])
    quads = decoded(make_maps(lines, None, (320, 320), geometry), geometry)
    own, found = same_boxes(lines, quads)
    assert len(quads) == len(own) == 5
    np.testing.assert_allclose(clockwise(quads[found]), lines[own], atol=0.5)


def test_a_page_of_two_thousand_words_loses_none():
    words = clockwise(
        [cv2.boxPoints(((20 + 32 * x, 12 + 20 * y), (24, 12), 0)) for x, y in np.ndindex(40, 50)],
    )
    quads = decoded(make_maps(words, None, (1024, 1312)), "RBOX")
    assert len(quads) == len(same_boxes(words, quads)[0]) == 2000


@pytest.mark.parametrize("scale", [0.4, 1])
def test_the_onnx_export_finds_each_word_once_in_a_bare_session_best_first(session, sign, scale):
    quads, scores = boxes_of(session, cv2.resize(sign[0], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    assert len(quads) == len(same_boxes(sign[1] * scale, quads)[0]) == 10
    assert (signed_areas(quads) > 0).all()
    assert list(scores) == sorted(scores, reverse=True)


def test_a_few_small_words_in_a_large_image_are_enlarged_and_keep_their_places(session, sign):
    small = cv2.resize(sign[0], None, fx=0.3, fy=0.3, interpolation=cv2.INTER_AREA)
    image = cv2.copyMakeBorder(small, 400, 200, 700, 100, cv2.BORDER_REPLICATE)
    quads, _ = boxes_of(session, image)
    assert len(quads) == len(same_boxes(sign[1] * 0.3 + (700, 400), quads)[0]) == 10


def test_a_word_that_fills_the_image_is_found_whole(session, sign):
    left, top = sign[1][0, 0].astype(int) - 8
    image = cv2.resize(sign[0][top : top + 44, left : left + 96], None, fx=9, fy=9)
    quads, _ = boxes_of(session, image)
    assert len(quads) == len(same_boxes((sign[1][:1] - (left, top)) * 9, quads)[0]) == 1
    assert ((quads >= 0) & (quads <= image.shape[1::-1])).all()


@pytest.mark.parametrize("size", [(1, 1), (3, 500), (97, 65)])
def test_a_blank_image_of_any_size_has_no_boxes(session, size):
    quads, scores = boxes_of(session, np.full((*size, 3), 255, np.uint8))
    assert (quads.shape, scores.shape) == ((0, 4, 2), (0,))


def test_the_savedmodel_gives_the_same_boxes_above_its_threshold(cli, tmp_path, session, sign):
    from tfpipe.frameworks import tf

    image = cv2.resize(sign[0], None, fx=0.45, fy=0.45)
    quads, scores = boxes_of(session, image)
    threshold = scores[4:6].mean()
    result = cli("export", "--format", "savedmodel", "--boxes", "--threshold", threshold, "--out", tmp_path / "east")
    assert result.exit_code == 0, result.stderr
    loaded = tf.saved_model.load(str(tmp_path / "east"))
    found = loaded.signatures["serving_default"](images=image[None])
    np.testing.assert_allclose(found["quads"], quads[:5], atol=0.1)
    np.testing.assert_allclose(found["scores"], scores[:5], atol=1e-3)


def test_int8_goes_with_boxes(cli, tmp_path, sign):
    PIL.Image.fromarray(sign[0]).save(tmp_path / "sign.png")
    result = cli("export", "--format", "onnx", "--boxes", "--int8", tmp_path, "--out", tmp_path / "a.onnx", "--json")
    assert result.json["bytes"] < 14e6
    quads, _ = boxes_of(onnxruntime.InferenceSession(tmp_path / "a.onnx"), sign[0])
    assert len(same_boxes(sign[1], quads)[0]) == 10


def test_an_export_whose_boxes_differ_is_not_kept(cli, tmp_path, monkeypatch):
    from tfpipe.inference.export import savedmodel

    nothing = np.empty((0, 4, 2), np.float32), np.empty(0, np.float32)
    monkeypatch.setattr(savedmodel, "write_with_boxes", lambda source, path: path.mkdir())
    monkeypatch.setattr(savedmodel, "load_with_boxes", lambda path: lambda image: nothing)
    assert "differs" in cli("export", "--format", "savedmodel", "--boxes", "--out", tmp_path / "east").stderr
    assert not list(tmp_path.iterdir())
