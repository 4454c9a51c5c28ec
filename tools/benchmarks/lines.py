"""Whole lines beside a detector of lines, and a list of images beside a loop over them."""

import os
from pathlib import Path

import tfpipe
from tools.benchmarks import image_inputs as images
from tools.benchmarks.detection import ours, rapidocr
from tools.benchmarks.harness import Call, Table, Work

ALL_PIXELS = 1e12
_LINE_SETS = ("sroie/test", "validation/signs")
_LISTED = 8


def on_a_list(folder: Path, by_map: bool) -> Work:
    detector, paths = tfpipe.Detector(), [sample.image for sample in tfpipe.read_labels(folder)][:_LISTED]
    return lambda: len(list(detector.map(paths) if by_map else map(detector, paths)))


def _lines(name: str) -> Table:
    folder = images.public_sets / name
    rows = [
        Call('`Detector(level="line")`', ours, folder, ALL_PIXELS, {"level": "line"}),
        Call("RapidOCR's detector", rapidocr, folder, ALL_PIXELS, peer="rapidocr"),
    ]
    return Table(f"Lines, {name}", rows)


def _list(title: str, folder: object) -> Table:
    rows = [Call("`Detector.map`", on_a_list, folder, True), Call("a loop over `Detector`", on_a_list, folder, False)]
    return Table(f"A list of {title}", rows)


TABLES = [
    *map(_lines, _LINE_SETS if "TFPIPE_TEST_DATA" in os.environ else ()),
    _list("1280x720 photos", images.few_photos),
    _list("4000x3000 photos", images.large_photos),
]
