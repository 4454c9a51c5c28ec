import numpy as np
import PIL.Image
import pytest

from tfpipe.east.quads import GREEN, RED
from tfpipe.records import Records, write
from tfpipe.sources.images import read_image
from tfpipe.tasks.east.schema import FEATURES
from tfpipe.tasks.generate import DataRequest, generate

MAPS_LEFT = 646


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    for number in range(6):
        PIL.Image.new("RGB", (640, 320), (0, 0, 40 * number)).save(folder / f"img_{number}.png")
        labels = "40,40,240,40,240,120,40,120,word\n400,200,600,200,600,280,400,280,###\n"
        (folder / f"gt_img_{number}.txt").write_text(labels)
    return folder


@pytest.fixture
def draw(cli, tmp_path):
    def run(data, *options):
        assert cli("show", data, "--out", tmp_path / "sheet.png", "--count", 1, *options).exit_code == 0
        return read_image(tmp_path / "sheet.png")

    return run


def extent(sheet, colour):
    """Left, top, right and bottom of what has this colour among the maps."""
    rows, columns = np.nonzero((sheet[:, MAPS_LEFT:] == colour).all(axis=2))
    return columns.min(), rows.min(), columns.max(), rows.max()


def test_the_score_shows_the_core_and_the_mask_the_ignored_box(draw, photos):
    sheet = draw(photos)
    left, top, right, bottom = extent(sheet, GREEN)
    assert (left, top, right - left, bottom - top) == pytest.approx((32, 52, 76, 16), abs=3)
    left, top, right, bottom = extent(sheet, RED)
    assert (right - left, bottom - top) == pytest.approx((100, 40), abs=3)
    assert draw(photos, "--geometry", "QUAD").shape[1] > sheet.shape[1]


def test_shards_look_like_their_labels_but_show_the_maps_that_are_stored(draw, photos, tmp_path):
    generate(DataRequest(photos, split={"train": 0.5, "val": 0.5}), tmp_path / "shards")
    assert np.array_equal(draw(tmp_path / "shards"), draw(photos))

    records = Records(tmp_path / "shards/train")
    moved = records[0] | {"boxes/quads": records[0]["boxes/quads"] + 16}
    write([moved], tmp_path / "moved", features=FEATURES, metadata=records.metadata)
    assert extent(draw(tmp_path / "moved"), GREEN) == extent(draw(photos), GREEN)


def test_augmentation_follows_the_seed(draw, photos):
    first = draw(photos, "--augment")
    assert np.array_equal(first, draw(photos, "--size", 512))
    assert not np.array_equal(first, draw(photos, "--augment", "--seed", 1))


def test_samples_are_spread_over_the_data_or_run_from_a_start(cli, photos, tmp_path):
    command = ("show", photos, "--out", tmp_path / "sheet.jpg", "--count", 3, "--json")
    assert cli(*command).json["samples"] == ["img_0.png", "img_2.png", "img_4.png"]
    assert cli(*command, "--start", 4).json["samples"] == ["img_4.png", "img_5.png"]


@pytest.mark.parametrize("size", [(1, 1), (3, 2000), (2000, 3)])
def test_an_image_of_any_shape_without_text_can_be_shown(draw, tmp_path, size):
    (tmp_path / "odd").mkdir()
    PIL.Image.new("RGB", size).save(tmp_path / "odd/img_1.png")
    (tmp_path / "odd/gt_img_1.txt").touch()
    assert not (draw(tmp_path / "odd") == GREEN).all(axis=2).any()


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("photos/img_3.png", (), "one of the labelled images"),
        ("sheet.txt", (), ".png, .jpg or .jpeg"),
        ("sheet.png", ("--start", 6), "from 0 to 5"),
        ("sheet.png", ("--count", 999), "1 to 50"),
    ],
)
def test_a_mistake_ends_with_status_2(cli, photos, tmp_path, out, options, message):
    result = cli("show", photos, "--out", tmp_path / out, *options)
    assert result.exit_code == 2
    assert message in result.stderr


def test_its_own_picture_is_replaced_and_no_other(cli, photos, draw, tmp_path):
    assert not np.array_equal(draw(photos), draw(photos, "--start", 3))
    (tmp_path / "holiday.png").write_text("mine")
    for command in ("show", "audit"):
        assert cli(command, photos, "--out", tmp_path / "holiday.png").exit_code == 2
    assert (tmp_path / "holiday.png").read_text() == "mine"
