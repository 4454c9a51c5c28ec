"""Files that the tools' own users and authors wrote."""

import csv
import json

import numpy as np
import pytest

from tfpipe.sources.images import image_size
from tfpipe.sources.labels import read_labels, survey


def assert_same_boxes(samples, expected):
    assert len(samples) == len(expected)
    for sample, other in zip(samples, expected, strict=True):
        assert sample.image.name == other.image.name
        np.testing.assert_array_equal(sample.quads, other.quads)
        np.testing.assert_array_equal(sample.ignore, other.ignore)


@pytest.mark.parametrize(
    ("folder", "format", "images", "boxes", "ignored"),
    [
        ("icdar2015/train", "icdar2015", 1000, 11_886, 7_418),
        ("icdar2015/test", "icdar2015", 500, 5_230, 3_153),
        ("sroie/train", "icdar2015", 99, 4_604, 0),
        ("labels/icdar2013", "icdar2013", 3, 16, 0),
        ("labels/td500", "td500", 3, 13, 1),
        ("labels/paddleocr/ppocrlabel", "paddleocr", 1, 44, 0),
        ("labels/cvat", "cvat", 2, 4, 2),
        ("labels/voc", "voc", 1, 4, 0),
        ("labels/yolo-obb", "yolo", 1, 4, 0),
        ("labels/funsd", "funsd", 2, 324, 2),
        ("validation/curved", "polygons", 97, 799, 117),
    ],
)
def test_public_sets_are_recognised_and_read_whole(real_data, folder, format, images, boxes, ignored):
    found = survey(real_data / folder)
    ignore = np.concatenate([sample.ignore for sample in found.samples])
    assert (found.format, found.unusable, len(found.samples)) == (format, 0, images)
    assert (len(ignore), ignore.sum()) == (boxes, ignored)


def test_icdar_2015_in_paddleocr_form_has_the_quads_of_the_originals(real_data):
    originals = real_data / "icdar2015/test"
    converted = read_labels(real_data / "labels/paddleocr/test_icdar2015_label.txt", images=originals)
    assert_same_boxes(converted, read_labels(originals))


@pytest.mark.parametrize("format", ["mmocr", "labelme"])
def test_ten_photos_have_the_same_boxes_in_three_formats(real_data, format):
    assert_same_boxes(read_labels(real_data / "labels" / format), read_labels(real_data / "labels/coco"))


@pytest.mark.parametrize(("name", "boxes"), [("data", [2, 2]), ("data_obb", [23, 1, 1]), ("data_polygons", [1])])
def test_label_studio_exports_give_rectangles_inside_their_images(real_data, files, name, boxes):
    export = real_data / f"labels/label-studio/{name}.json"
    for task in json.loads(export.read_text()):
        region = task["annotations"][0]["result"][0]
        root = files(
            {f"{task['data']['image'][1:]}.png": (region["original_width"] // 4, region["original_height"] // 4)}
        )
    samples = read_labels(export, images=root)
    assert [len(sample.quads) for sample in samples] == boxes
    for sample in samples:
        diagonals = np.linalg.norm(sample.quads[:, :2] - sample.quads[:, 2:], axis=2)
        np.testing.assert_allclose(diagonals[:, 0], diagonals[:, 1], rtol=0.01)
        assert not sample.ignore.any()


def test_object_detection_records_have_the_boxes_that_they_were_made_from(real_data):
    folder = real_data / "tfrecords/object-detection"
    rows = csv.DictReader((folder / "test_labels.csv").read_text().splitlines())
    expected = [(row["filename"], *(int(row[side]) for side in ("xmin", "ymin", "xmax", "ymax"))) for row in rows]
    samples = read_labels(folder)
    found = [
        (sample.name.removeprefix("test.record/"), *quad[::2].round().flat)
        for sample in samples
        for quad in sample.quads
    ]
    assert (len(samples), sorted(found)) == (40, sorted(expected))
    assert image_size(samples[0].image) == (187, 270)
