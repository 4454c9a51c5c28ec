import io
import itertools
import pickle

import cv2
import numpy as np
import onnx
import PIL.Image
import pytest

import tfpipe
from tfpipe.east.metric import same_boxes
from tfpipe.east.quads import clockwise, enclosing_quad
from tfpipe.east.types import Detections
from tfpipe.inference.model_file import find_model
from tfpipe.inference.network import Network
from tfpipe.inference.text.layout import lay_out
from tfpipe.inference.tiling import find_cells
from tfpipe.sources.images import read_image
from tfpipe.sources.synthetic import Scenes


def assert_finds(detections, quads):
    assert len(detections.quads) == len(quads)
    assert sorted(zip(*same_boxes(quads, detections.quads), strict=True)) == [(n, n) for n in range(len(quads))]


@pytest.mark.parametrize("options", [{}, {"precision": "float"}, {"scales": [0.7, 1], "flip": True}, {"upright": True}])
def test_the_bundled_model_finds_words_in_reading_order(sign, options):
    image, quads = sign
    found = tfpipe.Detector(**options)(image)
    assert_finds(found, quads)
    assert (found.quads[:, 0, 1] == found.quads[:, 1, 1]).all() == ("upright" in options)


def test_a_line_is_one_box_and_says_which_words_form_it(sign):
    image, quads = sign
    detector = tfpipe.Detector(level="line")
    layout = detector.layout(image)
    assert layout.line_words == [[0, 1, 2, 3], [4, 5, 6], [7, 8, 9]]
    assert_finds(layout.words, quads)
    assert_finds(detector(image), clockwise([enclosing_quad(quads[own]) for own in layout.line_words]))


def test_a_pickled_detector_keeps_its_options(sign):
    detector = pickle.loads(pickle.dumps(tfpipe.Detector(level="line", threads=1)))
    assert len(detector(sign[0]).quads) == 3
    assert detector._network._session.runtime.get_session_options().intra_op_num_threads == 1


@pytest.mark.parametrize("threads", [None, 1])
def test_an_endless_list_of_images_is_run_in_order_until_one_cannot_be_read(sign, threads):
    images = itertools.chain([sign[0], sign[0][:1], sign[0][:80], b"no image"], itertools.repeat(sign[0][:1]))
    found = tfpipe.Detector(threads=threads).map(images)
    assert [len(next(found).quads) for _ in range(3)] == [10, 0, 4]
    with pytest.raises(tfpipe.InputError):
        next(found)


def test_one_image_is_not_taken_for_a_list_of_them(detector, sign):
    for image in ("photo.jpg", sign[0]):
        with pytest.raises(tfpipe.InputError, match="call the detector or reader itself"):
            detector.map(image)


@pytest.mark.parametrize(("option", "message"), [({"level": "lines"}, "word or line"), ({"threads": 0}, "1 or more")])
def test_an_option_that_means_nothing_is_refused(option, message):
    with pytest.raises(tfpipe.InputError, match=message):
        tfpipe.Detector(**option)


def test_every_way_to_give_an_image_gives_the_same_boxes(detector, sign, tmp_path):
    grey = cv2.cvtColor(sign[0], cv2.COLOR_RGB2GRAY)
    picture, path = PIL.Image.fromarray(grey), tmp_path / "sign.png"
    picture.save(path)
    expected = detector(np.dstack([grey] * 3)).quads
    for form in (grey, np.array(picture.convert("RGBA")), picture.convert("P"), path, str(path), path.read_bytes()):
        np.testing.assert_array_equal(detector(form).quads, expected)


def test_boxes_are_in_the_pixels_of_the_upright_image(detector, sign):
    exif, file = PIL.Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    PIL.Image.fromarray(np.rot90(sign[0])).save(file, "JPEG", exif=exif, quality=95)
    assert_finds(detector(file.getvalue()), sign[1])


@pytest.mark.parametrize("shape", [(1, 1), (33, 33), (200, 200), (2, 5000)])
def test_a_blank_image_of_any_size_has_no_boxes(detector, shape):
    assert detector(np.full((*shape, 3), 255, np.uint8)).quads.shape == (0, 4, 2)


@pytest.mark.parametrize(("shape", "zoom"), [((600, 6000), 1), ((6000, 8000), 3)])
def test_large_images_give_boxes_in_their_own_pixels(detector, sign, shape, zoom):
    patch = cv2.resize(sign[0], None, fx=zoom, fy=zoom)
    image = cv2.copyMakeBorder(patch, shape[0] - len(patch), 0, shape[1] - patch.shape[1], 0, cv2.BORDER_REPLICATE)
    assert_finds(detector(image), sign[1] * zoom + (shape[1] - patch.shape[1], shape[0] - len(patch)))


def test_tiles_leave_no_seams(sign):
    page = np.tile(sign[0], (3, 2, 1))
    whole, tiled = (tfpipe.Detector(scales=[1], tile_px=side)(page) for side in (1792, 768))
    assert len(whole.quads) == 60
    np.testing.assert_allclose(tiled.quads, whole.quads, atol=1)


@pytest.mark.parametrize("shape", [(1500, 1301), (70, 20_000), (577, 640), (3000, 700)])
def test_tiles_cover_each_cell_once_and_keep_to_their_size(shape):
    image, areas = np.random.default_rng(0).integers(1, 256, (*shape, 3), np.uint8), []

    def network(tile):
        areas.append(tile.shape[0] * tile.shape[1])
        return tile[::4, ::4, :1], np.zeros((tile.shape[0] // 4, tile.shape[1] // 4, 5))

    cells = find_cells(network, image, 0, 640)
    assert max(areas) <= 640**2
    assert len(cells.places) == len(np.unique(cells.places, axis=0)) == image[::4, ::4, 0].size
    np.testing.assert_array_equal(cells.scores, image[(*(cells.places.T * 4), 0)])


def test_reading_order_follows_a_tilted_page():
    words = np.array(
        [[(x, y), (x + 70, y), (x + 70, y + 20), (x, y + 20)] for y in (0, 30, 60) for x in range(0, 900, 90)]
    )
    tilted = clockwise(cv2.transform(words.astype(np.float32), cv2.getRotationMatrix2D((0, 0), 8, 1)))
    shuffled = np.random.default_rng(0).permutation(len(words))
    assert shuffled[lay_out(Detections(tilted[shuffled], np.ones(len(words)))).word_order].tolist() == list(
        range(len(words))
    )


@pytest.mark.parametrize("image", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), np.zeros((0, 8, 3), np.uint8)])
def test_an_array_that_is_no_image_is_refused(detector, image):
    with pytest.raises(tfpipe.InputError, match=r"must be uint8 \[height, width, 3\]"):
        detector(image)


def test_models_that_cannot_be_used_are_named(tmp_path):
    (tmp_path / "broken.onnx").write_bytes(b"not a model")
    graph = onnx.load(find_model(None))
    onnx.helper.set_model_props(graph, {"tfpipe": '{"format_version": 99}'})
    onnx.save(graph, tmp_path / "newer.onnx")
    messages = {
        "absent": "nor a bundled model",
        "": "holds no model.onnx",
        "broken.onnx": "damaged",
        "newer.onnx": "upgrade",
    }
    for name, message in messages.items():
        with pytest.raises(tfpipe.InputError, match=message):
            tfpipe.Detector(tmp_path / name)


def test_decode_maps_on_the_networks_maps_gives_the_detectors_boxes():
    scenes, detector = Scenes(size=256, kinds=("street",)), tfpipe.Detector(scales=1)
    image = np.vstack([np.hstack([read_image(scenes[4 * row + n].image) for n in range(4)]) for row in range(4)])
    expected = detector(image)
    assert len(detector.candidates(image).quads) > len(expected.quads)
    quads, scores = tfpipe.decode_maps(*Network(find_model(None))(image))
    assert len(quads) == len(expected.quads) > 0
    quads = clockwise(quads[np.argsort(scores)].clip(0, len(image)))
    np.testing.assert_allclose(quads, expected.quads[np.argsort(expected.scores)], atol=1e-3)
