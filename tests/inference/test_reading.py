"""Crops and reading, with a tiny recogniser whose three letters are red, green and blue, and whose space is yellow.

It looks only at the upper half of a strip, so it reads nothing in painted letters that are upside down.
"""

import json
import pickle
import re

import cv2
import numpy as np
import onnx
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import pytest
import yaml
from onnx import helper, numpy_helper

import tfpipe
from tfpipe.east.quads import clockwise
from tfpipe.east.types import Detections
from tfpipe.inference.text.layout import lay_out

COLOURS = {"r": (200, 0, 0), "g": (0, 200, 0), "b": (0, 0, 200), "+": (200, 200, 0)}
LETTER_PX, HEIGHT_PX = 16, 24


def write_recognizer(path, characters="rgb", *, height=48, width="width", softmax=True, states_height=True):
    weights = np.zeros((5, 3, height, 4), np.float32)
    for number, colour in enumerate(COLOURS.values(), 1):
        weights[number, :, height // 4 : height * 5 // 12] = (
            (colour[::-1] - np.mean(colour))[:, None, None] / height / 3
        )
    constants = {"weights": weights, "bias": np.float32([8, 0, 0, 0, 0]), "axes": np.int64([2])}
    nodes = [
        helper.make_node("Conv", ["x", "weights", "bias"], ["map"], strides=[1, 4]),
        helper.make_node("Squeeze", ["map", "axes"], ["row"]),
        helper.make_node("Transpose", ["row"], ["logits"], perm=[0, 2, 1]),
        helper.make_node("Softmax" if softmax else "Identity", ["logits"], ["y"]),
    ]
    shapes = {"x": ["batch", 3, height if states_height else "height", width], "y": ["batch", "steps", 5]}
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items())
    arrays = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "tiny", [x], [y], arrays)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    if characters:
        helper.set_model_props(model, {"character": "\n".join(characters)})
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def write_exported(folder, characters="rgb", height=48):
    """As PaddleOCR exports a model."""
    write_recognizer(folder / "inference.onnx", "", height=height, states_height=False)
    steps = [{"DecodeImage": {"img_mode": "BGR"}}, {"RecResizeImg": {"image_shape": [3, height, 320]}}]
    settings = yaml.safe_dump({"PreProcess": {"transform_ops": steps}})
    listed = "".join(f"  - {character}\n" for character in characters)
    (folder / "inference.yml").write_text(
        f"{settings}PostProcess:\n  name: CTCLabelDecode\n  character_dict:\n{listed}"
    )
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_recognizer(tmp_path_factory.mktemp("recognizer") / "tiny.onnx")


@pytest.fixture(scope="module")
def reader(model, detector):
    return tfpipe.TextReader(model, detector)


def box(start, stop, row=0):
    """Around the letters from `start` up to `stop`."""
    left, right, top = 40 + start * LETTER_PX, 40 + stop * LETTER_PX, 40 + 2 * row * HEIGHT_PX
    return [(left, top), (right, top), (right, top + HEIGHT_PX), (left, top + HEIGHT_PX)]


def painted(*lines):
    """An image, and a box for each run of letters."""
    image = np.full((80 + 2 * HEIGHT_PX * len(lines), 80 + LETTER_PX * max(map(len, lines)), 3), 255, np.uint8)
    quads = []
    for row, line in enumerate(lines):
        for column, letter in enumerate(line):
            (left, top), (right, bottom) = box(column, column + 1, row)[::2]
            if letter != " ":
                image[top:bottom, left + 4 : right - 4] = 128
                image[top : top + HEIGHT_PX // 2, left + 4 : right - 4] = COLOURS[letter]
        quads += [box(*word.span(), row) for word in re.finditer(r"\S+", line)]
    return image, np.float32(quads)


def turned(image, quads, degrees):
    side = round(np.hypot(*image.shape[:2]))
    matrix = cv2.getRotationMatrix2D(np.divide(image.shape[1::-1], 2), degrees, 1)
    matrix[:, 2] += (side - np.array(image.shape[1::-1])) / 2
    return cv2.warpAffine(image, matrix, (side, side), borderValue=(255,) * 3), cv2.transform(quads - 0.5, matrix) + 0.5


def read(reader, image, quads):
    return reader.read(image, lay_out(Detections(clockwise(quads), np.ones(len(quads), np.float32))))


@pytest.mark.parametrize("degrees", [0, 8, 90, 135, 180, 270])
def test_a_page_reads_the_same_at_any_angle_with_spaces_from_its_boxes(reader, degrees):
    image, quads = turned(*painted("rrgb gbrg bbgr", "grgb rbbg"), degrees)
    reading = read(reader, image, quads)
    assert reading.text == "rrgb gbrg bbgr\ngrgb rbbg\n"
    assert (reading.words.texts, reading.line_words) == (reading.text.split(), [[0, 1, 2], [3, 4]])
    np.testing.assert_allclose(reading.words.quads.mean(axis=1), quads.mean(axis=1), atol=0.01)
    np.testing.assert_allclose(np.cos(reading.words.angles - np.radians(degrees)), 1, atol=0.01)
    assert reading.words.confidences.min() > 0.9


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_one_turned_line_on_an_upright_page_reads_right(reader, degrees):
    page, quads = painted("rrgb gbrg bbgr rgbr", "grgb rbbg ggbr bbrr")
    stamp, stamp_quads = turned(*painted("rggb bgrr"), degrees)
    image = np.vstack([page, np.pad(stamp, ((0, 0), (0, page.shape[1] - len(stamp)), (0, 0)), constant_values=255)])
    reading = read(reader, image, np.vstack([quads, stamp_quads + np.float32([0, len(page)])]))
    assert reading.lines.texts == ["rrgb gbrg bbgr rgbr", "grgb rbbg ggbr bbrr", "rggb bgrr"]


def test_the_cells_of_a_row_are_parted_by_tabs(reader):
    assert read(reader, *painted("rrgb      gbrg", "grgb      rbbg")).text == "rrgb\tgbrg\ngrgb\trbbg\n"


def test_a_word_found_in_overlapping_pieces_is_one_word_unless_a_space_is_read_between_them(reader):
    pieces = [box(0, 5), box(4, 9)]
    words = read(reader, painted("rgbrgbrgb")[0], pieces).words
    assert words.texts == ["rgbrgbrgb"]
    np.testing.assert_allclose(words.quads, [box(0, 9)], atol=0.01)
    assert read(reader, painted("rgbr+brgb")[0], pieces).words.texts == ["rgbr", "brgb"]


def test_an_underscore_between_two_boxes_joins_a_name_and_one_after_a_box_is_a_rule(tmp_path, detector):
    reader = tfpipe.TextReader(write_recognizer(tmp_path / "tiny.onnx", "r_b"), detector)
    assert read(reader, painted("rbrgbbrgg")[0], [box(0, 3), box(4, 7)]).words.texts == ["rbr_bbr"]


def test_a_word_that_its_box_cuts_short_is_read_whole(reader):
    assert read(reader, painted("rgbbgrrgb")[0], [box(3, 9)]).text == "rgbbgrrgb\n"


def test_a_line_too_long_for_one_strip_loses_and_repeats_nothing(reader):
    line = " ".join(["rgbr", "ggb", "brrgb"] * 12)
    assert read(reader, *painted(line)).text == line + "\n"


def test_a_box_that_cannot_be_read_keeps_its_place_and_has_no_text(reader):
    image, quads = painted("rrgb", "", "gbrg")
    reading = read(reader, image, [*quads, box(0, 4, row=1)])
    assert (reading.text, reading.words.texts) == ("rrgb\ngbrg\n", ["rrgb", "", "gbrg"])


def test_a_blank_image_has_no_text(reader):
    reading = reader(np.zeros((40, 40), np.uint8))
    assert (reading.text, reading.words.quads.shape, reading.lines.texts) == ("", (0, 4, 2), [])


@pytest.mark.parametrize(
    ("characters", "text"),
    [("天气好", "天气好天好好气天\n"), ("אב7", "אב77 א7בא\n"), ("r_b", "r_br bb_r\n")],
    ids=["no spaces in Chinese", "Hebrew from the right", "underscores inside a box"],
)
def test_each_script_is_written_in_its_own_way(tmp_path, detector, characters, text):
    reader = tfpipe.TextReader(write_recognizer(tmp_path / "tiny.onnx", characters), detector)
    assert read(reader, *painted("rgbr bbgr")).text == text


@pytest.mark.parametrize("kind", [{"width": 256}, {"height": 32}, {"softmax": False}], ids=str)
def test_a_fixed_width_another_height_and_logits_read_alike(tmp_path, detector, kind):
    reader = tfpipe.TextReader(write_recognizer(tmp_path / "tiny.onnx", **kind), detector)
    reading = read(reader, *painted("rrgb gbrg bbgr rgbr"))
    assert reading.text == "rrgb gbrg bbgr rgbr\n"
    assert 0.9 < reading.lines.confidences[0] <= 1


def test_characters_and_height_come_from_the_inference_yml_and_stay_text(tmp_path, detector):
    reader = tfpipe.TextReader(write_exported(tmp_path, "1~y", height=32), detector)
    assert read(reader, *painted("rgb bgr")).text == "1~y y~1\n"


def test_a_repository_is_fetched_once_and_a_slip_in_a_path_never(tmp_path, detector, monkeypatch):
    snapshot, asked = tmp_path / "snapshot", []

    def download(repository, allow_patterns):
        asked.append((repository, allow_patterns))
        return write_exported(snapshot)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.setattr(
        "huggingface_hub.try_to_load_from_cache", lambda _, name: str(snapshot / name) if asked else None
    )
    for _ in range(2):
        assert read(tfpipe.TextReader("owner/tiny_rec", detector), *painted("rgb")).text == "rgb\n"
    for slip in ("snapshot/typo", "models/rec.onnx", "./owner/tiny_rec"):
        with pytest.raises(tfpipe.InputError, match="no such file or folder"):
            tfpipe.TextReader(slip, detector)
    assert asked == [("owner/tiny_rec", ["inference.onnx", "inference.yml"])]


def test_what_is_no_recogniser_is_named(tmp_path, detector):
    (tmp_path / "cut.onnx").write_bytes(write_recognizer(tmp_path / "bare.onnx", "").read_bytes()[:99])
    (write_exported(tmp_path / "det") / "inference.yml").write_text("PostProcess:\n  name: DBPostProcess\n")
    (write_exported(tmp_path / "torn") / "inference.yml").write_text("PostProcess: [")
    (tmp_path / "empty").mkdir()
    findings = {
        detector.path: "takes tensor.uint8.",
        tmp_path: "holds several models .bare.onnx, cut.onnx.",
        tmp_path / "empty": "holds no .onnx file",
        tmp_path / "cut.onnx": "is damaged",
        tmp_path / "bare.onnx": "its characters are unknown",
        tmp_path / "det": "is not a text recogniser's",
        tmp_path / "torn": "is not valid YAML",
        write_exported(tmp_path / "other", "ab"): "5 classes, which does not fit its list of 2 characters",
    }
    for path, finding in findings.items():
        with pytest.raises(tfpipe.InputError, match=finding):
            tfpipe.TextReader(path, detector)


@pytest.fixture
def poster(tmp_path):
    """Real words for the detector, which the recogniser reads as runs of their colours' letters."""
    image = PIL.Image.new("RGB", (400, 200), "white")
    pen, font = PIL.ImageDraw.Draw(image), PIL.ImageFont.load_default(32)
    for place, colour in (((30, 30), "red"), ((160, 30), "green"), ((30, 90), "blue"), ((30, 150), "black")):
        pen.text(place, "Market", colour, font)
    (tmp_path / "in").mkdir()
    image.save(tmp_path / "in/poster.png")
    return tmp_path / "in/poster.png"


def test_texts_reach_every_format_and_read_back_as_labels(cli, reader, model, poster):
    reading, out = reader(poster), poster.parent
    assert [set(text) for text in reading.words.texts] == [{"r"}, {"g"}, {"b"}, set()]
    formats = [word for name in ("icdar", "json", "labelme", "text") for word in ("--format", name)]
    assert cli("detect", poster, "--read", model, "--out", out, "--crops", *formats).exit_code == 0
    rows = [row.split(",")[8] for row in (out / "res_poster.txt").read_text().splitlines()]
    assert rows == [*reading.words.texts[:3], "###"]
    assert json.loads((out / "res_poster.json").read_text())["texts"] == reading.words.texts
    assert (out / "res_poster.text").read_text() == reading.text == "{} {}\n{}\n".format(*rows)
    (sample,) = tfpipe.read_labels(out, format="labelme")
    assert sample.texts[:3] == tuple(rows[:3])

    lines = cli("detect", poster, "--read", model, "--out", out, "--level", "line", "--json").json["results"][0]
    assert (lines["texts"], lines["words"]["texts"]) == (reading.lines.texts, reading.words.texts)
    assert cli("detect", poster, "--out", out).exit_code == 0
    assert (out / "res_poster.text").read_text() == reading.text


def test_plain_text_without_a_recogniser_is_refused(cli, poster):
    result = cli("detect", poster, "--out", poster.parent, "--format", "text")
    assert (result.exit_code, "--read" in result.stderr) == (2, True)


def test_a_reader_can_be_pickled_and_takes_a_list(reader, poster):
    assert [each.text for each in pickle.loads(pickle.dumps(reader)).map([poster] * 2)] == [reader(poster).text] * 2


@pytest.mark.parametrize("degrees", [0, 30, 90, 180])
def test_crops_are_level_with_a_margin_and_in_the_order_of_their_quads(degrees):
    image, quads = painted("rrgb g bbgr")
    angles = np.radians([degrees] * 3) if degrees >= 90 else None
    page, corners = turned(image, quads[::-1], degrees)
    for crop, quad in zip(tfpipe.crop_boxes(page, corners, margin=0.25, angles=angles), quads[::-1], strict=True):
        (left, top), (right, bottom) = quad[::2].astype(int)
        assert abs(crop - image[top - 6 : bottom + 6, left - 6 : right + 6].astype(int)).mean() < 8


def test_crops_of_a_sideways_page_are_level_without_being_told():
    crops = tfpipe.crop_boxes(*turned(*painted("rrgb g bbgr"), 90), margin=0)
    assert [crop.shape[:2] for crop in crops] == [(24, 64), (24, 16), (24, 64)]


def test_a_margin_beyond_the_image_has_the_colour_of_the_ground():
    image = np.full((20, 60, 3), 200, np.uint8)
    image[8:12, :10] = 0
    (crop,) = tfpipe.crop_boxes(image, [[0, 0, 60, 0, 60, 20, 0, 20]], margin=0.5)
    assert crop.shape == (40, 80, 3)
    assert (crop[:, :8] == 200).all()
