"""PaddleOCR and PPOCRLabel: a line for each image, with its path, a tab and a JSON list of boxes."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfpipe.sources.parsing.label_file import filled_lines, read_text
from tfpipe.sources.parsing.page import Page, Shape, each_page, indexed
from tfpipe.sources.parsing.shapes import described, flat_points
from tfpipe.sources.problems import quoted

# Editors turn the tab into spaces.
_START_OF_BOXES = re.compile(r"\s\[\s*+(?:\{|\]$)")


def read(file: Path) -> Iterator[Page]:
    return each_page(file, filled_lines(read_text(file)), _read_line)


def _read_line(page: Page, line: str) -> Page:
    start = _START_OF_BOXES.search(line)
    if not start:
        raise ValueError(f"found {quoted(line)}; expected an image's path, a tab and a JSON list of boxes.")
    page.image = line[: start.start()].strip()
    try:
        boxes = json.loads(line[start.start() + 1 :])
    except json.JSONDecodeError as error:
        raise ValueError(
            f"the boxes are not valid JSON at column {start.start() + error.pos + 2} ({error.msg})"
        ) from None
    return page.with_shapes([(page.where, box) for _, box in indexed("boxes", boxes)], _read_box)


def _read_box(box: Any) -> Shape:
    shape = described(flat_points(box["points"]), box)
    # PaddleOCR's own reader takes a star for illegible too.
    return shape._replace(ignore=True) if shape.text == "*" else shape
