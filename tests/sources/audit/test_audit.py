import io

import cv2
import numpy as np
import PIL.Image
import pytest

from tfpipe.east.maps import make_maps
from tfpipe.east.quads import RED
from tfpipe.sources.audit import audit
from tfpipe.sources.box_counts import BoxCounts, count_boxes

EACH_KIND = """10,10,110,10,110,40,10,40,usable
20,50,90,50,90,80,20,80,###
10,10,110,10,110,40,110,40,degenerate
120,10,160,10,160,13,120,13,small
300,10,400,10,400,40,300,40,outside
"""


def photo(seed, size=(400, 300), quality=90):
    blobs = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    buffer = io.BytesIO()
    PIL.Image.fromarray(blobs).resize(size, PIL.Image.Resampling.BICUBIC).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def filled(histogram):
    return {(bin["from"], bin["to"]): bin["boxes"] for bin in histogram if bin["boxes"]}


def test_boxes_are_counted_by_reason_and_warnings_alone_do_not_fail(files, cli):
    root = files({"a.png": (200, 100), "a.txt": EACH_KIND, "b.jpg": photo(0), "b.txt": ""})
    result = cli("audit", root, "--json")
    found = result.json
    assert (result.exit_code, found["images"], found["images_without_text"]) == (0, 2, 1)
    assert (found["boxes"], found["ignored"]) == (5, 4)
    assert found["ignored_by_reason"] == {"flagged": 1, "degenerate": 1, "too_small": 1, "outside": 1}
    places = [(problem["kind"], problem["file"], problem["line"]) for problem in found["problems"]]
    assert places == [("degenerate", str(root / "a.txt"), 3), ("outside", str(root / "a.txt"), 5)]


def test_usable_means_that_the_maps_teach_the_box():
    rng = np.random.default_rng(0)
    for width, height, degrees in rng.uniform((2, 2, 0), (14, 14, 90), (100, 3)):
        quads = cv2.boxPoints(((32, 32), (width, height), degrees))[None]
        is_taught = make_maps(quads, None, (64, 64)).score.any()
        assert count_boxes(quads, np.array([False]), (64, 64)).usable == is_taught


@pytest.mark.parametrize(("line", "reason"), [(1, "1 flagged illegible"), (3, "1 too small")])
def test_labels_without_a_usable_box_give_the_counts_by_reason(files, cli, line, reason):
    result = cli("audit", files({"a.png": (200, 100), "a.txt": EACH_KIND.splitlines()[line]}))
    assert f"no box can be learnt from (0 usable, {reason})" in result.stdout


def test_counts_add_up():
    total = sum([BoxCounts(usable=1, outside=2), BoxCounts(usable=3, flagged=4)], BoxCounts())
    assert (total, total.total, total.ignored) == (BoxCounts(usable=4, flagged=4, outside=2), 10, 6)


def test_histograms_measure_size_angle_and_aspect(files):
    boxes = [((100, 100), (70, 20), -20), ((200, 100), (20, 70), 10), ((300, 100), (20, 30), 0)]
    labels = "\n".join(",".join(map(str, cv2.boxPoints(box).ravel())) for box in boxes)
    histograms = audit(files({"a.png": (400, 300), "a.txt": labels})).histograms
    assert filled(histograms["text_size_px"]) == {(16, 24): 3}
    assert filled(histograms["angle_degrees"]) == {(15, 30): 1, (60, 90): 1, (-5, 5): 1}
    assert filled(histograms["aspect"]) == {(3, 5): 2, (1, 2): 1}


def test_every_error_is_listed_and_fails_the_audit(files, cli):
    damaged = photo(0)[:1500] + photo(0)[4000:]
    result = cli("audit", files({"a.png": (9, 9), "a.txt": "1,2,3\n" * 150, "b.jpg": damaged, "b.txt": ""}))
    assert result.exit_code == 1
    for expected in ("151 errors", "a.txt:150: found 3 numbers", "b.jpg: is damaged", "2 more cannot be used"):
        assert expected in result.stdout


def test_names_from_files_cannot_steer_the_terminal(files, cli):
    result = cli("audit", files({"a.png": (9, 9), "a.txt": "", "\x1b[2Jb.png": (9, 9)}))
    assert "\x1b" not in result.stdout
    assert "\\x1b[2Jb.png" in result.stdout


def test_copies_are_found_within_and_across_splits_also_when_resized(files):
    images = {
        "train/1.jpg": photo(1),
        "train/2.jpg": photo(2),
        "train/3.jpg": photo(1),
        "val/1.jpg": photo(3),
        "val/2.jpg": photo(2, (240, 180), quality=60),
    }
    root = files(images | {name.replace("jpg", "txt"): EACH_KIND.splitlines()[0] for name in images})
    expected = {("duplicate", str(root / "train/3.jpg")), ("duplicate-across-splits", str(root / "val/2.jpg"))}
    for found in (audit(root), audit(root / "train", root / "val")):
        assert {(problem.kind, problem.file) for problem in found.problems} == expected


def test_two_fillings_of_one_form_are_no_copies(files):
    def form(name):
        page = np.full((800, 600), 255, np.uint8)
        for row, line in enumerate(["INVOICE", "Sold to:", name, "Thank you"]):
            cv2.putText(page, line, (40, 80 + 60 * row), cv2.FONT_HERSHEY_SIMPLEX, 0.8, 0, 2)
        return cv2.imencode(".png", page)[1].tobytes()

    assert audit(files({"a.png": form("Maple Ltd"), "b.png": form("Birch Inc"), "a.txt": "", "b.txt": ""})).copies == []


def test_the_picture_marks_flawed_boxes_and_never_replaces_a_labelled_image(files, cli, tmp_path):
    root = files({"a.png": (200, 100), "a.txt": EACH_KIND})
    assert cli("audit", root, "--out", tmp_path / "worst.png").exit_code == 0
    first_tile = np.array(PIL.Image.open(tmp_path / "worst.png"), int)[:260, :390]
    assert (np.abs(first_tile - RED).max(axis=2) < 60).sum() > 100
    before = (root / "a.png").read_bytes()
    for name in ("a.png", "a.txt"):
        assert cli("audit", root, "--out", root / name).exit_code == 2
    assert (root / "a.png").read_bytes() == before
