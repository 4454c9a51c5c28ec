import shutil
import subprocess
import sys
from random import Random

import cv2
import numpy as np
import PIL.Image
import pytest
import shapely

from tfpipe.east.quads import signed_areas
from tfpipe.errors import InputError
from tfpipe.sources.images import read_image
from tfpipe.sources.synthetic import Scenes, colours, fonts
from tfpipe.sources.synthetic.labelling import label
from tfpipe.sources.synthetic.lettering import Face, display_face
from tfpipe.sources.synthetic.stage import Picture, box_corners, warp
from tfpipe.sources.synthetic.surface import LEFT, Ink, Surface, display_ink

WHITE = colours.grey(255)


@pytest.fixture(scope="module")
def samples():
    return [Scenes()[number] for number in range(60)]


def blank(size=256):
    return Surface(np.zeros((size, size, 3), np.uint8))


def plain_face(cap_px):
    path = next(path for path in fonts.bundled_fonts() if path.name == "DejaVuSans.ttf")
    return Face(fonts.load_glyphs(path), cap_px)


def test_a_scene_depends_on_its_seed_and_number_alone(samples):
    script = "import sys; from tfpipe.sources.synthetic import Scenes; sys.stdout.buffer.write(Scenes()[41].image)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == samples[41].image
    assert not {Scenes(seed=1)[number].image for number in range(3)} & {sample.image for sample in samples}


def test_every_kind_and_size_of_text_appears(samples):
    assert {sample.name.split("_")[-1] for sample in samples} == {
        "street.jpg",
        "graphic.jpg",
        "page.jpg",
        "receipt.jpg",
    }
    quads = np.concatenate([sample.quads[~sample.ignore] for sample in samples])
    heights = np.linalg.norm(quads[:, 3] - quads[:, 0], axis=1)
    assert heights.min() < 9
    assert heights.max() > 100
    assert np.concatenate([sample.ignore for sample in samples]).mean() < 0.1


def test_words_are_clockwise_and_do_not_cover_each_other(samples):
    for sample in samples:
        assert len(sample.quads) == len(sample.ignore) == len(sample.texts)
        assert (signed_areas(sample.quads) > 0).all()
        words = shapely.polygons(sample.quads)
        first, second = shapely.STRtree(words).query(words)
        shared = shapely.area(shapely.intersection(words[first], words[second])) / shapely.area(words[first])
        assert (shared[first != second] < 0.5).all(), sample.name


def test_lines_hold_the_same_words_on_the_same_picture(samples):
    for number, words in enumerate(samples[:12]):
        lines = Scenes(level="line")[number]
        assert lines.image == words.image
        assert set(words.texts) <= set(" ".join(lines.texts).split())
        outlines = shapely.union_all(shapely.polygons(lines.quads)).buffer(0.1)
        assert shapely.covers(outlines, shapely.polygons(words.quads)).all()
    assert any(" " in text for text in Scenes(level="line")[2].texts)


@pytest.mark.parametrize("size", [128, 200, 1100])
def test_any_size_can_be_drawn(size):
    for number in range(8 if size > 512 else 60):
        assert read_image(Scenes(size=size)[number].image).shape == (size, size, 3)


@pytest.mark.parametrize("seed", range(30))
def test_a_quad_holds_all_of_its_ink_and_touches_it_on_every_side(seed):
    rng, sign = Random(seed), blank(400)
    face = display_face(rng, fonts.bundled_fonts(), rng.uniform(14, 50))
    ink = rng.choice((Ink(WHITE), Ink(WHITE, outline=(WHITE, 0.07)), Ink(WHITE, swell=0.04)))
    sign.write("Jiffy", face, ink, (30, 400), 200, LEFT)
    flat = box_corners(np.array((0, 0, 400, 400)))
    sign.to_scene = cv2.getPerspectiveTransform(flat, np.float32([(60, 20), (480, 90), (450, 440), (20, 470)]))
    image = np.zeros((512, 512, 3), np.uint8)
    warp(sign.pixels, sign.to_scene, 0, 0, image)

    (quad,), _, texts = label(Picture(image, [sign], 0, 95), "word")

    assert texts == ("Jiffy",)
    assert (
        shapely.Polygon(quad).buffer(0.6).covers(shapely.multipoints(np.argwhere(image[..., 0] > 128)[:, ::-1] + 0.5))
    )
    faint_ink = shapely.multipoints(np.argwhere(image[..., 0] > 24)[:, ::-1] + 0.5)
    assert all(shapely.LineString(quad[[side - 1, side]]).distance(faint_ink) < 1.2 for side in range(4))


@pytest.mark.parametrize(
    ("cap_px", "level", "left", "blur_px", "flags"),
    [
        (20, 255, 20, 1, [False]),
        (4, 255, 20, 0, [True]),
        (12, 255, 20, 2.4, [True]),
        (20, 20, 20, 0, [True]),
        (20, 255, -25, 0, [True]),
        (20, 255, -200, 0, []),
    ],
    ids=["clear", "tiny", "blurred", "faint", "cut", "outside"],
)
def test_text_that_cannot_be_read_is_flagged(cap_px, level, left, blur_px, flags):
    page = blank()
    page.write("HOTEL", plain_face(cap_px), Ink(colours.grey(level)), (left, 256), 100, LEFT)
    assert label(Picture(page.pixels, [page], blur_px, 95), "word")[1].tolist() == flags


def test_only_whole_words_that_fit_are_written():
    face = plain_face(20)
    assert face.fitting("one two three", face.width("one two th")) == "one two"
    assert face.fitting("one two", face.width("one two")) == "one two"
    assert face.fitting("one", 5) == ""


def test_text_on_a_background_of_all_tones_gets_an_outline():
    assert all(display_ink(Random(seed), (10, 245), 30).outline for seed in range(20))


def test_the_users_photos_are_the_backgrounds(tmp_path, samples):
    PIL.Image.new("RGB", (90, 40), (0, 200, 0)).save(tmp_path / "lawn.png")
    streets = [number for number, sample in enumerate(samples) if "street" in sample.name][:5]
    images = np.array([read_image(Scenes(backgrounds=(tmp_path / "lawn.png",))[number].image) for number in streets])
    red, green, _ = np.median(images, axis=(0, 1, 2))
    assert green > red + 80


def test_the_users_fonts_are_used_but_not_those_without_letters(tmp_path):
    folder = next(path for path in fonts.bundled_fonts() if path.name == "cmr10.ttf").parent
    shutil.copy(folder / "STIXSizOneSymReg.ttf", tmp_path)
    with pytest.raises(InputError, match="no font with Latin letters"):
        fonts.find_fonts(tmp_path)

    shutil.copy(folder / "cmti10.ttf", tmp_path / "Mine.TTF")
    found = fonts.find_fonts(tmp_path)
    assert found == (tmp_path / "Mine.TTF",)
    Scenes(fonts=found)[1]
    misses = fonts.load_glyphs.cache_info().misses
    fonts.load_glyphs(found[0])
    assert fonts.load_glyphs.cache_info().misses == misses

    (tmp_path / "broken.otf").write_bytes(b"not a font")
    with pytest.raises(InputError, match=r"broken\.otf: cannot be read as a font"):
        fonts.find_fonts(tmp_path)
