"""Label Studio's JSON export: tasks, whose annotations give regions in per cent of the image."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfpipe.sources.images import IMAGE_SUFFIXES
from tfpipe.sources.parsing.label_file import read_json
from tfpipe.sources.parsing.page import Page, Shape, each_page, indexed
from tfpipe.sources.parsing.shapes import (
    centred_rectangle,
    clockwise_radians,
    described,
    flat_points,
    means_illegible,
    numbers,
    outline_only,
    rectangle,
    turned,
)
from tfpipe.sources.problems import FileError, Where, quoted, warning

_IMAGE_ADDRESS = re.compile(rf"(?i)({'|'.join(map(re.escape, IMAGE_SUFFIXES))})($|[?#])")
_OUTLINE_KEYS = frozenset({"x", "points", "rle", "vertices", "imageDataURL"})
_WITHOUT_OUTLINE = frozenset(
    {"choices", "datetime", "labels", "number", "pairwise", "ranker", "rating", "relation", "taxonomy", "textarea"}
)


def read(file: Path) -> Iterator[Page]:
    content = read_json(file)
    tasks = indexed("", [content] if isinstance(content, dict) else content)
    if not all("data" in task for _, task in tasks):
        raise FileError("bad-entry", file, None, "has tasks without 'data', as JSON-MIN has; export as 'JSON'.")
    return each_page(file, tasks, _read_task)


def _read_task(page: Page, task: Any) -> Page | None:
    written = task.get("annotations") or task.get("completions") or []
    annotations = [
        entry for entry in indexed(f"{page.where}.annotations", written) if not entry[1].get("was_cancelled")
    ]
    if not annotations:
        return None
    page.image, page.in_fractions = _image_address(task["data"]), True
    where, chosen = max(
        reversed(annotations), key=lambda entry: (bool(entry[1].get("ground_truth")), entry[1].get("updated_at") or "")
    )
    if len(annotations) > 1:
        message = f"of the task's {len(annotations)} annotations only this, the ground truth or the latest, is read."
        page.problems.append(warning("several-annotations", page.file, where, message))
    regions = _regions(indexed(f"{where}.result", chosen["result"]))
    if any(region.get("item_index") for _, region in regions):
        raise ValueError("the task has several images; export a task for each.")
    for _, region in regions[:1]:
        page.with_size(region.get("original_height"), region.get("original_width"))
    return page.with_shapes(regions, _read_region)


def _image_address(data: dict[str, Any]) -> str:
    """The labelling setup chooses the key."""
    texts = [value for value in (data.get("image"), data.get("ocr"), *data.values()) if isinstance(value, str)]
    if not texts:
        raise ValueError(f"found {quoted(data)} where the task's data should name one image")
    return next(filter(_IMAGE_ADDRESS.search, texts), texts[0])


def _regions(results: list[tuple[Where, Any]]) -> list[tuple[Where, dict[str, Any]]]:
    """A region's outline, class and text are separate results with one id. Results on the whole image are left out."""
    merged: dict[object, tuple[Where, dict[str, Any]]] = {}
    for where, result in results:
        value = result.get("value") or {}
        outline = repr([value.get(name) for name in ("x", "y", "points")])
        merged.setdefault((result.get("id") or where, outline), (where, {}))[1].update(result | value)
    return [(where, region) for where, region in merged.values() if _is_a_region(region)]


def _is_a_region(result: dict[str, Any]) -> bool:
    """A kind of result that is not known counts as one, so that it is refused and never taught as background."""
    return bool(result.keys() & _OUTLINE_KEYS) or result.get("type", "choices") not in _WITHOUT_OUTLINE


def _read_region(region: dict[str, Any]) -> Shape:
    classes = [str(name) for key, names in region.items() if key.endswith(("labels", "choices")) for name in names]
    text = region.get("text") or ""
    attributes = {"text": " ".join(text) if isinstance(text, list) else text}
    shape = described(_fractions(region), attributes, next(filter(means_illegible, classes), "".join(classes[:1])))
    if region.get("image_rotation"):
        shape = shape._replace(doubt="was drawn on a turned view; check it in a picture from `tfpipe show`.")
    return outline_only(shape, "key point") if len(shape.points) == 2 else shape


def _fractions(region: dict[str, Any]) -> list[float]:
    if "points" in region:
        return [value / 100 for value in flat_points(region["points"])]
    if "x" not in region:
        raise ValueError(f"a {quoted(region.get('type', 'brush'))} region is not read; draw a rectangle or a polygon.")
    if "height" not in region and "radiusX" not in region:
        return [value / 100 for value in numbers([region["x"], region["y"]])]
    # A turn keeps right angles in pixels, not in per cent of two different sides.
    radians = clockwise_radians(region)
    across, down = numbers([region["original_width"], region["original_height"]]) if radians else (1, 1)
    sides = ("radiusX", "radiusY") if "radiusX" in region else ("width", "height")
    x, y, width, height = numbers([region[name] for name in ("x", "y", *sides)])
    x, y, width, height = x * across, y * down, width * across, height * down
    if "radiusX" in region:
        corners = centred_rectangle(x, y, 2 * width, 2 * height)
    else:
        corners = rectangle(x, y, x + width, y + height)
    return [value / (100 * (across, down)[axis % 2]) for axis, value in enumerate(turned(corners, radians, x, y))]
