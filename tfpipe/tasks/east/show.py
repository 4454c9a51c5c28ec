"""A sheet of samples as the network is taught them: quads on the image, and beside it each map."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import PIL.Image
from numpy.typing import ArrayLike
from PIL import ImageDraw, ImageFont

from tfpipe._common.files import PathLike
from tfpipe.east.augment import Augmentation, Photo, random_crop
from tfpipe.east.maps import make_maps
from tfpipe.east.quads import GREEN, RED, draw_quads
from tfpipe.east.scaling import Sizing, averaged
from tfpipe.east.types import Flags, Geometry, Image, Maps, Quads
from tfpipe.errors import InputError
from tfpipe.sources.box_counts import BoxKind, box_kinds
from tfpipe.sources.classes import Classes
from tfpipe.sources.images import check_picture_name, read_image, refuse_to_overwrite, write_image
from tfpipe.sources.problems import printable
from tfpipe.splits import FOR_SHOWING
from tfpipe.tasks.east.schema import StoredSamples, read_samples, stored_maps

MAX_SAMPLES = 50

_CHANNELS = {
    5: ("top", "right", "bottom", "left", "angle"),
    8: tuple(f"{axis}{corner}" for corner in range(1, 5) for axis in "xy"),
}
_IMAGE_PX = 640
_CAPTION_PX, _GAP_PX = 20, 6
_LEAST_COLUMN_PX = 170  # Room for a caption beside a narrow image.


class _Shown(NamedTuple):
    name: str
    image: Image
    quads: Quads
    ignore: Flags
    maps: Maps


def show(
    data: PathLike,
    out: PathLike,
    *,
    count: int = 4,
    start: int | None = None,
    augmentation: Augmentation | None = None,
    seed: int = 0,
    geometry: Geometry | None = None,
    images: PathLike | None = None,
    format: str | None = None,
    classes: Classes = None,
) -> list[str]:
    """Draws `count` samples, spread over the data or running from `start`, into the picture `out`. Returns their names.

    Shards show their stored maps, unless `augmentation` or another `geometry` calls for new ones.
    """
    check_picture_name(out)
    if not 1 <= count <= MAX_SAMPLES or seed < 0:
        raise InputError(f"count is {count} and seed {seed}; show 1 to {MAX_SAMPLES} samples, with a seed from 0 up.")
    samples = read_samples(data, FOR_SHOWING, images=images, format=format, classes=classes)
    records = samples.records if isinstance(samples, StoredSamples) else None
    refuse_to_overwrite(out, () if records else samples)
    stored_geometry = records.metadata["geometry"] if records else None
    geometry = geometry or stored_geometry or "RBOX"

    names, rows = [], []
    for number in _numbers(len(samples), count, start):
        sample = samples[number]
        image, quads, ignore = read_image(sample.image), sample.quads, sample.ignore
        if augmentation:
            rng = np.random.default_rng([seed, number])
            size = int(rng.choice(augmentation.sizes))
            image, quads, ignore, _ = random_crop(Photo.of(image, quads, ignore), size, rng, augmentation, Sizing())
        if records and geometry == stored_geometry and not augmentation:
            maps = stored_maps(records[number], geometry)
        else:
            maps = make_maps(quads, ignore, (image.shape[0], image.shape[1]), geometry)
        names.append(sample.name)
        rows.append(_draw_row(_Shown(f"{number}: {sample.name}", image, quads, ignore, maps)))
    _save(rows, out)
    return names


def _numbers(total: int, count: int, start: int | None) -> range:
    if start is None:
        return range(0, total, max(total // count, 1))[:count]
    if not 0 <= start < total:
        raise InputError(f"start is {start}; the samples are numbered from 0 to {total - 1}.")
    return range(start, total)[:count]


def _draw_row(shown: _Shown) -> PIL.Image.Image:
    """The image on the left, and its maps at half its size in two rows."""
    height, width = shown.image.shape[:2]
    scale = _IMAGE_PX / max(height, width)
    panel_height, panel_width = (max(round(side * scale / 2), 1) for side in (height, width))
    photo = averaged(shown.image, 2 * panel_height, 2 * panel_width)
    usable = box_kinds(shown.quads, shown.ignore, (height, width)) == BoxKind.USABLE
    outlined = draw_quads(draw_quads(photo, shown.quads[~usable] * scale, RED), shown.quads[usable] * scale, GREEN)
    caption = f"{printable(shown.name)[-48:]}, {width}x{height}, {usable.sum()} of {len(usable)} boxes usable"
    panels = list(_map_panels(shown.maps, averaged(photo, panel_height, panel_width)))

    columns, first_left = (len(panels) + 1) // 2, _IMAGE_PX + _GAP_PX
    step_x, step_y = max(panel_width, _LEAST_COLUMN_PX) + _GAP_PX, panel_height + _CAPTION_PX
    row = PIL.Image.new("RGB", (first_left + columns * step_x, 2 * step_y + _GAP_PX), "white")
    places = [(first_left + place % columns * step_x, place // columns * step_y) for place in range(len(panels))]
    pen, font = ImageDraw.Draw(row), ImageFont.load_default(14)
    for (text, pixels), (left, top) in zip([(caption, outlined), *panels], [(0, 0), *places], strict=True):
        pen.text((left + 2, top + 2), text, "black", font)
        row.paste(PIL.Image.fromarray(pixels), (left, top + _CAPTION_PX))
    return row


def _map_panels(maps: Maps, photo: Image) -> Iterator[tuple[str, Image]]:
    """Each map's cells in colour on the dimmed photo."""
    dimmed = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)[..., None] // 3

    def panel(cells: Flags, colours: ArrayLike) -> Image:
        layer = np.zeros((*cells.shape, 4), np.uint8)
        layer[cells, :3], layer[cells, 3] = colours, 255
        layer = averaged(layer, *photo.shape[:2])
        return (layer[..., :3] + dimmed * (1 - layer[..., 3:] / 255)).astype(np.uint8)

    core = maps.score > 0
    yield "score", panel(core, GREEN)
    palette = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_TURBO).reshape(256, 3)[24:-24, ::-1]
    for name, values in zip(_CHANNELS[maps.geometry.shape[-1]], maps.geometry[core].T, strict=True):
        values, unit = (np.degrees(values), "degrees") if name == "angle" else (values, "px")
        low, high = (values.min(), values.max()) if len(values) else (0, 0)
        shades = ((values - low) / max(high - low, 1) * (len(palette) - 1)).astype(int)
        yield f"{name}: {round(low)} to {round(high)} {unit}", panel(core, palette[shades])
    yield "mask: no loss where red", panel(maps.mask == 0, RED)


def _save(rows: list[PIL.Image.Image], out: PathLike) -> None:
    sheet = PIL.Image.new("RGB", (max(row.width for row in rows), sum(row.height for row in rows)), "white")
    top = 0
    for row in rows:
        sheet.paste(row, (0, top))
        top += row.height
    write_image(out, np.asarray(sheet))
