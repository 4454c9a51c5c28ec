"""Detection over files and folders, with the results written out."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tfpipe.east.types import Detections
from tfpipe.errors import InputError
from tfpipe.files import PathLike
from tfpipe.inference import result_files
from tfpipe.inference.detector import IMAGES_AT_ONCE, Detector
from tfpipe.parallel import map_in_order
from tfpipe.progress import progress
from tfpipe.sources.images import IMAGE_SUFFIXES, find_images, read_image


class Outcome(NamedTuple):
    """An image's detections or, where it could not be read, the reason."""

    image: Path
    detections: Detections | None
    error: str = ""


def detect_files(
    detector: Detector,
    inputs: Sequence[PathLike],
    out: PathLike,
    *,
    formats: Sequence[str] = ("icdar",),
    draw: bool = False,
    crops: bool = False,
) -> Iterator[Outcome]:
    """Each image's outcome, in order, as its files are written. Sub-folders are mirrored under `out`."""
    if unknown := [name for name in formats if name.lower() not in result_files.FORMATS]:
        raise InputError(f"there is no result format {unknown[0]!r}; choose from {', '.join(result_files.FORMATS)}.")
    writers = [result_files.FORMATS[name.lower()] for name in formats]
    writers += [result_files.write_picture] * draw + [result_files.write_crops] * crops
    if Path(out).is_file():
        raise InputError(f"{out}: is a file; --out names the folder for the results.")
    folders = _result_folders(inputs, Path(out))

    def detect(path: Path) -> Outcome:
        try:
            image = read_image(path)
        except InputError as error:
            return Outcome(path, None, str(error))
        detections = detector(image)
        for write in writers:
            write(folders[path], path, image, detections)
        return Outcome(path, detections)

    with progress("detecting", len(folders)) as advance:
        for outcome in map_in_order(detect, folders, IMAGES_AT_ONCE):
            advance()
            yield outcome


def _result_folders(inputs: Sequence[PathLike], out: Path) -> dict[Path, Path]:
    """Each image, and the folder for its results."""
    folders: dict[Path, Path] = {}
    claimed: dict[str, Path] = {}
    for given in map(Path, inputs):
        if not given.exists():
            raise InputError(f"{given}: no such file or folder.")
        images = find_images(given) if given.is_dir() else [given]
        if not images:
            raise InputError(f"{given}: holds no image (looked for {', '.join(sorted(IMAGE_SUFFIXES))}).")
        for image in images:
            folder = out / image.parent.relative_to(given) if given.is_dir() else out
            result = folder / result_files.icdar_name(image.stem)
            # Letter case does not tell files apart on Windows and macOS.
            rival = claimed.setdefault(str(result).casefold(), image)
            if rival.resolve() != image.resolve():
                remedy = "rename one, or give each its own --out"
                raise InputError(f"{rival} and {image} would both write {result}; {remedy}.")
            folders[rival] = folder
    return folders
