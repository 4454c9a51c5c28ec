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
from tfpipe.sources.sample import Sample
from tfpipe.sources.synthetic import Scenes, colours, fonts, signs, vocabulary
from tfpipe.sources.synthetic.fonts import SegmentFont
from tfpipe.sources.synthetic.lettering import Face, display_face
from tfpipe.sources.synthetic.picture import Picture, SceneContext, box_corners, label, warp
from tfpipe.sources.synthetic.surface import LEFT, Ink, Surface, display_ink

WHITE = colours.grey(255)


@pytest.fixture(scope="module")
def samples():
    return [Scenes()[number] for number in range(60)]


def blank(size=256):
    return Surface(np.zeros((size, size, 3), np.uint8))


def plain_face(cap_px):
    path = next(path for path in fonts.bundled_fonts() if path.name == "DejaVuSans.ttf")
    return Face(fonts.load_font(path), cap_px)


def lettered(make_design, seed, cap_px):
    script = Scenes().scripts[0]
    design = make_design(SceneContext(Random(seed), 512, script, script, ()), cap_px)
    sign = Surface(np.zeros((design.height, design.width, 4), np.uint8))
    design.letter(sign, (0, 0))
    return design, sign


def test_a_scene_depends_on_its_seed_and_number_alone(samples):
    script = "import sys; from tfpipe.sources.synthetic import Scenes; sys.stdout.buffer.write(Scenes()[41].image)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == samples[41].image
    assert not {Scenes(seed=1)[number].image for number in range(3)} & {sample.image for sample in samples}


def test_every_kind_and_size_of_text_appears(samples):
    assert {sample.name.split("_")[-1] for sample in samples} == {
        "street.jpg",
        "graphic.jpg",
        "page.jpg",
        "form.jpg",
        "receipt.jpg",
    }
    quads = np.concatenate([sample.quads[~sample.ignore] for sample in samples])
    heights = np.linalg.norm(quads[:, 3] - quads[:, 0], axis=1)
    assert heights.min() < 9
    assert heights.max() > 100
    assert np.concatenate([sample.ignore for sample in samples]).mean() < 0.1


def test_only_the_chosen_kinds_are_drawn_in_whatever_order_they_are_named(samples):
    chosen = [Scenes(size=128, kinds=("form", "graphic"))[number] for number in range(12)]
    assert {sample.name.split("_")[-1] for sample in chosen} == {"form.jpg", "graphic.jpg"}
    assert Scenes(size=128, kinds=("graphic", "form"))[3].image == chosen[3].image
    assert Scenes(kinds=("receipt", "form", "page", "graphic", "street"))[3].image == samples[3].image
    with pytest.raises(InputError, match="no kind of scene 'forms'; choose from street"):
        Scenes(kinds=("forms",))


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
        # The rectangle round a bent word has empty corners, which the one round its line need not hold.
        shapes = shapely.polygons(words.quads)
        assert shapely.covers(outlines, shapely.centroid(shapes) if "street" in words.name else shapes).all()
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


@pytest.mark.parametrize("seed", range(10))
def test_a_mark_is_a_lone_letter_or_a_short_number_in_the_middle_of_its_sign(seed):
    design, sign = lettered(signs._mark, seed, 40)
    (line,) = sign.lines
    assert len(line.words[0]) == 1 or line.words[0].isdigit()
    np.testing.assert_allclose(line.boxes.reshape(2, 2).mean(axis=0), design.width / 2, atol=10)


@pytest.mark.parametrize("seed", range(10))
def test_a_poster_has_every_row_written_and_close_under_the_one_before(seed):
    design, sign = lettered(signs._poster, seed, 30)
    assert len(sign.lines) >= 2
    assert sum(line.cap_px for line in sign.lines) > (design.height - 2 * design.margin) / 1.45


def test_only_whole_words_that_fit_are_written():
    face = plain_face(20)
    assert face.fitting("one two three", face.width("one two th")) == "one two"
    assert face.fitting("one two", face.width("one two")) == "one two"
    assert face.fitting("one", 5) == ""


def test_text_on_a_background_of_all_tones_gets_an_outline_or_if_large_a_vivid_hue():
    assert all(display_ink(Random(seed), (10, 245), 16).outline for seed in range(20))
    bare = [ink for seed in range(20) if not (ink := display_ink(Random(seed), (10, 245), 30)).outline]
    assert 0 < len(bare) < 20
    assert all(ink.depth and np.ptp(ink.colour[:3]) > 120 for ink in bare)


def test_the_users_photos_are_the_backgrounds(tmp_path, samples):
    PIL.Image.new("RGB", (90, 40), (0, 200, 0)).save(tmp_path / "lawn.png")
    streets = [number for number, sample in enumerate(samples) if "street" in sample.name][:5]
    images = np.array([read_image(Scenes(backgrounds=(tmp_path / "lawn.png",))[number].image) for number in streets])
    red, green, _ = np.median(images, axis=(0, 1, 2))
    assert green > red + 80


def test_a_labelled_photo_behind_a_scene_keeps_its_boxes(tmp_path, samples):
    photo = np.zeros((300, 300, 3), np.uint8)
    photo[140:160, 120:180] = 255
    PIL.Image.fromarray(photo).save(tmp_path / "shop.png")
    shop = Sample(
        "shop.png", tmp_path / "shop.png", box_corners(np.array([(120, 140, 180, 160)])), np.array([False]), ("SHOP!",)
    )
    scenes, seen = Scenes(backgrounds=(shop,)), 0
    for number in [number for number, sample in enumerate(samples) if "street" in sample.name][:8]:
        scene = scenes[number]
        if "SHOP!" in scene.texts and not scene.ignore[place := scene.texts.index("SHOP!")]:
            (left, top), _, (right, bottom), _ = scene.quads[place].round().astype(int)
            assert np.percentile(read_image(scene.image)[top:bottom, left:right], 20) > 120
            seen += 1
    assert seen >= 4


def test_the_users_fonts_are_used_but_not_those_without_letters(tmp_path):
    folder = next(path for path in fonts.bundled_fonts() if path.name == "cmr10.ttf").parent
    shutil.copy(folder / "STIXSizOneSymReg.ttf", tmp_path)
    with pytest.raises(InputError, match="none of the 1 fonts"):
        Scenes(fonts=fonts.find_fonts(tmp_path))[0]

    shutil.copy(folder / "cmti10.ttf", tmp_path / "Mine.TTF")
    used = Scenes(fonts=fonts.find_fonts(tmp_path)).scripts[0].fonts
    assert used.count(tmp_path / "Mine.TTF") >= len(used) / 2
    assert tmp_path / "STIXSizOneSymReg.ttf" not in used

    (tmp_path / "broken.otf").write_bytes(b"not a font")
    with pytest.raises(InputError, match=r"broken\.otf: cannot be read as a font"):
        fonts.find_fonts(tmp_path)


@pytest.mark.parametrize("words", ["молоко хлеб", "火车站 花园", "سلام مدرسة", "किताब हिन्दी", "Straße smørbrød"])
def test_the_users_words_are_drawn_in_any_script(tmp_path, words):
    if vocabulary.needs_shaping(words) and not fonts.can_shape():
        pytest.skip("Pillow finds no FriBiDi")
    (tmp_path / "words.txt").write_text("\ufeff" + words.replace(" ", "\r\n\r\n"))
    scenes = Scenes(size=256, words=vocabulary.read_words(tmp_path / "words.txt"))
    drawn = {text.casefold() for number in range(10) for text in scenes[number].texts}
    assert set(words.casefold().split()) <= drawn
    assert not drawn & {"the", "and", "of"}


@pytest.mark.parametrize("separator", [" ", "\r\n", "\t", ",", ";"])
def test_a_list_of_words_may_have_any_separator_and_a_number_keeps_its_comma(tmp_path, separator):
    words = ("milk", "1,250", "bread", "tea")
    (tmp_path / "words.csv").write_text(separator.join(words))
    assert vocabulary.read_words(tmp_path / "words.csv") == words


def test_running_text_keeps_its_punctuation(tmp_path):
    (tmp_path / "words.txt").write_text("Milk, bread; and tea.")
    assert vocabulary.read_words(tmp_path / "words.txt") == ("Milk,", "bread;", "and", "tea.")


@pytest.mark.parametrize(
    ("content", "cause"),
    [("word".encode("utf-16"), "not UTF-8"), (b" \n-- \n", "no word"), ("ᠮᠣᠩ ፊደል".encode(), "no font has|FriBiDi")],
)
def test_words_that_cannot_be_drawn_are_refused(tmp_path, content, cause):
    (tmp_path / "words.txt").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        Scenes(words=vocabulary.read_words(tmp_path / "words.txt"))[0]


@pytest.mark.skipif(not fonts.can_shape(), reason="Pillow finds no FriBiDi")
def test_arabic_is_joined_and_runs_from_the_right():
    mask, boxes, _ = plain_face(40).render("سلم سلم", 0)
    assert cv2.connectedComponents((mask > 100).astype(np.uint8))[0] - 1 == 2
    assert boxes[0, 0] > boxes[1, 2]


@pytest.mark.parametrize("kind", ["arch", "smile", "stack", "segments", "dots"])
def test_bent_stacked_and_broken_words_lie_in_their_quads(kind):
    sign, face = blank(400), plain_face(28)
    if kind in ("arch", "smile"):
        sign.write_on_arc("NORTH HARBOUR", face, Ink(WHITE), (200, 200), 130 if kind == "arch" else -130)
    elif kind == "stack":
        sign.write_stacked("HOTEL", face, Ink(WHITE), 200, 80)
    elif kind == "segments":
        sign.write("10:47.5", Face(SegmentFont(34, 6, 2), 50), Ink(WHITE), (20, 400), 200, LEFT)
    else:
        sign.write("LOT 4471", face, Ink(WHITE, dots_per_cap=7), (20, 400), 200, LEFT)

    quads, ignore, _ = label(Picture(sign.pixels, [sign], 0, 95), "word")

    ink, shapes = shapely.multipoints(np.argwhere(sign.pixels[..., 0] > 128)[:, ::-1] + 0.5), shapely.polygons(quads)
    assert not ignore.any()
    assert shapely.union_all(shapes).buffer(3).covers(ink)
    # A segment of a circle fills two thirds of its rectangle.
    assert (shapely.area(shapely.convex_hull(shapely.intersection(shapes, ink))) > 0.65 * shapely.area(shapes)).all()
