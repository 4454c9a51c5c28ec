"""Image files and documents to the pictures that a viewer shows: upright, RGB, 8 bits, and with nothing transparent."""

import contextlib
import functools
import io
import logging
import os
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple, overload

import cv2
import numpy as np
import PIL.Image
import simplejpeg
from numpy.typing import ArrayLike
from PIL import BmpImagePlugin, GifImagePlugin, JpegImagePlugin, PngImagePlugin, TiffImagePlugin, WebPImagePlugin
from PIL.ImageFile import ImageFile

from tfpipe._common.files import PathLike, list_files
from tfpipe._common.output_folder import check_output, write_output
from tfpipe.east.types import Image
from tfpipe.errors import InputError
from tfpipe.sources.problems import MAX_PIXELS, FileError, check_page_count, file_name
from tfpipe.sources.sample import Sample

_logger = logging.getLogger(__name__)

ImageLike = PathLike | bytes | PIL.Image.Image | ArrayLike
PDF_DPI = 150
PICTURE_SUFFIX, CROPS_SUFFIX = ".boxes.jpg", ".crops"
_UNREAD_SUFFIXES = frozenset(
    {".heic", ".heif", ".jxl", ".dng", ".eps", ".svg", ".avi", ".mkv", ".mov", ".mp4", ".mpg", ".webm", ".wmv"}
)
# Pillow knows these by their header, but has no decoder for them or runs another program.
_NOT_DECODED = frozenset({"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"})
IMAGE_SUFFIXES = frozenset(
    suffix
    for suffix, format in PIL.Image.registered_extensions().items()
    if format in PIL.Image.OPEN and format not in _NOT_DECODED
) | {".mpo"}
_DECODED = [format for format in PIL.Image.OPEN if format not in _NOT_DECODED]
_NOT_PICTURES = {
    rb".{4}ftypavi": "is damaged or cut short; copy it again or remove it.",
    rb".{4}ftyp(hei|hev|m[is]f1)": "is a HEIF image, which is not read; convert it to JPEG.",
    rb"RIFF.{4}AVI |.{4}(ftyp|moov)|\x1aE\xdf\xa3|\0\0\1[\xba\xb3]|FLV\1|0&\xb2u": (
        "is a video, not an image; save its frames as images, or pass them to a `Detector`."
    ),
    rb"%PDF": "is a PDF, where one image is needed; `tfpipe detect` and `read_pages` take NAME.pdf.",
    rb"\Z": "is empty; replace it.",
    rb"": "is not a JPEG, PNG or other image that Pillow reads; convert or replace it.",
}

# Opened by class: `PIL.Image.open` has a lower pixel limit of its own, which only a global setting lifts.
_READERS: dict[bytes, type[ImageFile]] = {
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"\x89P": PngImagePlugin.PngImageFile,
    b"RI": WebPImagePlugin.WebPImageFile,
    b"II": TiffImagePlugin.TiffImageFile,
    b"MM": TiffImagePlugin.TiffImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"GI": GifImagePlugin.GifImageFile,
}
_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82", "GIF": b"\x00;"}
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, IndexError, KeyError, TypeError, struct.error, cv2.error)
_JPEG_DAMAGE = re.compile(r"(?i)premature end|bad huffman|bad arithmetic|instead of RST|marker type|JPEG process")
_ORIENTATION_TAG, _SUBFILE_TAG = 0x0112, 0x00FE
_THUMBNAIL_OR_MASK = 0b101
_GROUNDS = (255, 0, 128)
_LEAST_CONTRAST, _NEGLIGIBLE_SHARE = 48, 0.02
_FULL_COLOUR = (cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)


class Header(NamedTuple):
    size: tuple[int, int]
    """(height, width) of the upright image."""
    orientation: int
    """The EXIF tag: 1 is upright as stored, and 5 to 8 swap the sides."""


def read_image(source: PathLike | bytes) -> Image:
    """A file or its content -> [height, width, 3]; of an animation, the first frame. `read_pages` takes documents."""
    with _opened(source) as (picture, file):
        return _decode(picture, file)


def as_image(image: ImageLike) -> Image:
    """A path, a file's content, a Pillow image, or uint8 pixels in RGB, RGBA or grey -> [height, width, 3]."""
    if isinstance(image, str | bytes | os.PathLike):
        return read_image(image)
    pixels = as_rgb(image) if isinstance(image, PIL.Image.Image) else np.asarray(image)
    if pixels.dtype != np.uint8 or not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(
            f"the image is {pixels.dtype} {list(pixels.shape)}; it must be uint8 [height, width, 3] in RGB, "
            "a path, or a file's bytes, and one image at a time."
        )
    if pixels.shape[2:] == (3,):
        return pixels
    return as_rgb(PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))


class Pages(Sequence[Image]):
    """A document's pages. Each is decoded when it is asked for and is not kept, so threads may share them."""

    def __init__(self, decode: Callable[[int], Image], places: Sequence[int], is_document: bool) -> None:
        self._decode, self._places = decode, places
        self.is_document = is_document
        """A PDF or a TIFF of several pages, as against one image."""

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, index: int) -> Image: ...
    @overload
    def __getitem__(self, index: slice) -> "Pages": ...
    def __getitem__(self, index: int | slice) -> "Image | Pages":
        if isinstance(index, slice):
            return Pages(self._decode, self._places[index], self.is_document)
        return self._decode(self._places[index])


def read_pages(source: PathLike | bytes, *, dpi: float = PDF_DPI) -> Pages:
    """The pages of a PDF, drawn at `dpi`, or of a TIFF. Any other image is one page."""
    check_dpi(dpi)
    source = source if isinstance(source, bytes) else Path(source)
    if source.startswith(b"%PDF") if isinstance(source, bytes) else is_pdf(source):
        from tfpipe.sources import pdf_file  # PDFium takes a while to load, and most runs never need it.

        with pdf_file.opened(source) as (_, count):
            return Pages(functools.partial(pdf_file.draw_page, source, dpi=dpi), range(1, count + 1), True)
    with _opened(source, may_have_pages=True) as (picture, _):
        frames = _page_frames(picture)
    check_page_count(file_name(source), len(frames))
    return Pages(functools.partial(_read_frame, source), frames, len(frames) > 1)


def check_dpi(dpi: float) -> None:
    if not 10 <= dpi <= 1200:
        raise InputError(f"dpi is {dpi:g}; it must be from 10 to 1200.")


def _read_frame(source: Path | bytes, frame: int) -> Image:
    with _opened(source, may_have_pages=True) as (picture, file):
        if frame:
            picture.seek(frame)
            _check_pixels(picture)
        return _decode(picture, file)


def image_size(source: PathLike | bytes) -> tuple[int, int]:
    """(height, width) of the upright image, from its header alone."""
    with _opened(source) as (picture, _):
        return _header(picture).size


def check_image(source: PathLike | bytes) -> Header:
    """The header of an image that is not cut short. It decodes only a file that ends in an unusual way."""
    with _opened(source) as (picture, file):
        header = _header(picture)
        if not _ends_as_usual(picture, file):
            _decode(picture, file)
        return header


def storable_bytes(source: PathLike | bytes) -> bytes:
    """A JPEG or PNG that TensorFlow, OpenCV and Pillow all decode to the upright picture: the original if it is one."""
    with _opened(source) as (picture, file):
        if _is_plain(picture) and _orientation(picture) == 1:
            content = _content(file)
            if picture.format == "JPEG":
                if _decode_jpeg(content, colorspace="GRAY", min_height=1, min_width=1) is not None:
                    return content
            # OpenCV alone obeys an orientation that follows a PNG's pixels.
            elif _decode_png(content, picture) is not None and b"eXIf" not in content:
                return content
        return encode_image(_decode(picture, file), ".jpg" if picture.format == "JPEG" else ".png", 95, *_FULL_COLOUR)


def find_images(folder: PathLike, *, pdfs: bool = False) -> list[Path]:
    """The images in a folder and below it, in natural order. Hidden files and folders are left out."""
    files = list_files(folder)
    unread_suffixes = _UNREAD_SUFFIXES if pdfs else _UNREAD_SUFFIXES | {".pdf"}
    if unread := [path for path in files if path.suffix.lower() in unread_suffixes]:
        _logger.warning("left out %d in a format that is not read, such as %s; convert them.", len(unread), unread[0])
    return [path for path in files if is_image(path) or (pdfs and is_pdf(path))]


def is_pdf(path: Path) -> bool:
    return path.suffix.lower() == ".pdf"


def is_image(path: Path) -> bool:
    """The pictures that `detect` writes are not: they may lie among the photos, and must never be trained on."""
    is_crop = path.stem.isdecimal() and path.parent.suffix == CROPS_SUFFIX
    return path.suffix.lower() in IMAGE_SUFFIXES and not is_crop and not path.name.endswith(PICTURE_SUFFIX)


@contextlib.contextmanager
def _opened(source: PathLike | bytes, may_have_pages: bool = False) -> Iterator[tuple[ImageFile, IO[bytes]]]:
    """The parsed header and its file. Whatever a decoder raises inside the block becomes an `InputError`."""
    name = file_name(source)
    try:
        file: IO[bytes] = io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")  # noqa: SIM115
    except OSError as error:
        raise FileError("bad-image", name, None, f"cannot be opened ({error.strerror}); check the path.") from None
    with file:
        try:
            picture = _parse(file, name)
            _check_pixels(picture)
            if not may_have_pages and (pages := len(_page_frames(picture))) > 1:
                remedy = "save each as a file; `tfpipe detect` and `read_pages` take them all"
                raise FileError("bad-image", name, None, f"has {pages:,} pages, where one image is needed; {remedy}.")
            yield picture, file
        except FileError:
            raise
        except PIL.Image.DecompressionBombError:
            raise FileError(
                "over-limit", name, None, f"has over {MAX_PIXELS:,} pixels, the limit; shrink or split it."
            ) from None
        except _DAMAGE as error:
            raise FileError(
                "bad-image", name, None, f"is damaged or cut short ({error}); copy it again or remove it."
            ) from None


def _parse(file: IO[bytes], name: str) -> ImageFile:
    start = file.read(16)
    file.seek(0)
    if start[:2] in _READERS and not start.startswith(b"AVI ", 8):
        return _READERS[start[:2]](file)
    try:
        return PIL.Image.open(file, formats=_DECODED)
    except PIL.UnidentifiedImageError:
        finding = next(finding for mark, finding in _NOT_PICTURES.items() if re.match(mark, start, re.DOTALL))
        raise FileError("bad-image", name, None, finding) from None


def _check_pixels(picture: ImageFile) -> None:
    if picture.width * picture.height > MAX_PIXELS:
        raise PIL.Image.DecompressionBombError


def _page_frames(picture: ImageFile) -> list[int]:
    """Scanners put thumbnails and masks among a TIFF's pages."""
    if not isinstance(picture, TiffImagePlugin.TiffImageFile) or not picture.is_animated:
        return [0]
    frames = []
    for frame in range(picture.n_frames):
        picture.seek(frame)
        if not picture.tag_v2.get(_SUBFILE_TAG, 0) & _THUMBNAIL_OR_MASK:
            frames.append(frame)
    picture.seek(frames[0] if frames else 0)
    return frames or [0]


def _header(picture: ImageFile) -> Header:
    orientation = _orientation(picture)
    return Header(picture.size if orientation >= 5 else picture.size[::-1], orientation)


def _orientation(picture: PIL.Image.Image) -> int:
    """`getexif` would decode a PNG, and obey XMP, which viewers do not. Pillow turns a TIFF upright by itself."""
    if "exif" not in picture.info:
        return 1
    exif = PIL.Image.Exif()
    try:
        exif.load(picture.info["exif"])
        orientation = exif.get(_ORIENTATION_TAG, 1)
    except _DAMAGE:
        return 1
    return int(orientation) if orientation in range(1, 9) else 1


def _is_plain(picture: ImageFile) -> bool:
    """Whether every decoder gives the same colours."""
    return (
        picture.format in ("JPEG", "PNG")
        and picture.mode in ("RGB", "L", "P", "1")
        and "transparency" not in picture.info
        and not getattr(picture, "is_animated", False)
    )


def _ends_as_usual(picture: ImageFile, file: IO[bytes]) -> bool:
    size = file.seek(0, os.SEEK_END)
    if isinstance(picture, TiffImagePlugin.TiffImageFile):
        strips = (
            picture.tag_v2.get(tag, ()) for tag in (TiffImagePlugin.STRIPOFFSETS, TiffImagePlugin.STRIPBYTECOUNTS)
        )
        return all(start + length <= size for start, length in zip(*strips, strict=False))
    if picture.format == "BMP":
        file.seek(2)
        return int.from_bytes(file.read(4), "little") == size
    if picture.format not in _ENDINGS:
        return picture.format == "WEBP"  # Its length was checked with its header.
    ending = _ENDINGS[picture.format]
    file.seek(-len(ending), os.SEEK_END)
    return file.read() == ending


def _content(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read()


def _decode(picture: ImageFile, file: IO[bytes]) -> Image:
    pixels = None
    if _is_plain(picture):
        content = _content(file)
        pixels = _decode_jpeg(content) if picture.format == "JPEG" else _decode_png(content, picture)
    return as_rgb(picture) if pixels is None else _upright(pixels, _orientation(picture))


def _decode_jpeg(content: bytes, **settings: str | int) -> Image | None:
    """None for a file that is odd but whole. OpenCV and Pillow would paint over damage without a word."""
    try:
        return simplejpeg.decode_jpeg(content, strict=True, **settings)
    except ValueError as error:
        if _JPEG_DAMAGE.search(str(error)):
            raise
        return None


def _decode_png(content: bytes, picture: ImageFile) -> Image | None:
    """None where Pillow should judge the file, and say what is wrong with it."""
    is_grey = picture.mode in ("L", "1")  # libpng is slow to spread grey over three channels.
    flags = (cv2.IMREAD_GRAYSCALE if is_grey else cv2.IMREAD_COLOR_RGB) | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags) if content.endswith(_ENDINGS["PNG"]) else None
    if pixels is None:
        return None
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if is_grey else pixels, np.uint8)


def as_rgb(picture: PIL.Image.Image) -> Image:
    """The same pixels that `read_image` gives for the picture's file."""
    orientation = _orientation(picture)
    if picture.mode.startswith(("I", "F")):
        picture = _eight_bit_grey(picture)
    if picture.has_transparency_data:
        picture = picture.convert("RGBA")
        picture = PIL.Image.alpha_composite(PIL.Image.new("RGBA", picture.size, (_ground(picture),) * 3), picture)
    return _upright(np.array(picture.convert("RGB")), orientation)


def _ground(picture: PIL.Image.Image) -> int:
    """White, or else black or grey: the first on which what borders the transparent parts can be seen."""
    grey, alpha = (np.asarray(band) for band in picture.convert("LA").split())
    is_border = (alpha > 0) & (cv2.erode(alpha, np.ones((3, 3), np.uint8)) < 255)
    levels = np.bincount(grey[is_border], alpha[is_border], 256)
    lost = np.array([levels[abs(np.arange(256) - ground) < _LEAST_CONTRAST].sum() for ground in _GROUNDS])
    return _GROUNDS[np.argmax(lost <= lost.min() + _NEGLIGIBLE_SHARE * levels.sum())]


def _eight_bit_grey(picture: PIL.Image.Image) -> PIL.Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit scan white."""
    values = np.asarray(picture)
    if picture.mode.startswith("I;16"):
        white = 65535.0
    else:
        # These modes do not say what white is, so it is the lowest of the usual ranges that holds every value.
        usual = (255, 65535) if picture.mode == "I" else (1, 255, 65535)
        brightest = float(values.max())
        white = next((top for top in usual if brightest <= top), brightest)
    grey = cv2.convertScaleAbs(values.astype(np.float32).clip(0), alpha=255 / white)
    if "transparency" in picture.info:
        return PIL.Image.fromarray(np.dstack([grey, np.uint8(255) * (values != picture.info["transparency"])]))
    return PIL.Image.fromarray(grey)


def _upright(pixels: Image, orientation: int) -> Image:
    turned = cv2.transpose(pixels) if orientation >= 5 else pixels
    flip = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return np.asarray(turned if flip is None else cv2.flip(turned, flip), np.uint8)


def encode_image(image: Image, suffix: str, jpeg_quality: int = 95, *more_settings: int) -> bytes:
    """`more_settings` are OpenCV's, for a JPEG."""
    settings = () if suffix.lower() == ".png" else (cv2.IMWRITE_JPEG_QUALITY, jpeg_quality, *more_settings)
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR), settings)[1].tobytes()


def write_image(target: PathLike, image: Image) -> None:
    write_output(target, encode_image(image, Path(target).suffix))


def check_picture_name(picture: PathLike, suffixes: Sequence[str] = (".png", ".jpg", ".jpeg")) -> None:
    if Path(picture).suffix.lower() not in suffixes:
        raise InputError(f"{picture}: a picture's name must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}.")


def refuse_to_overwrite(picture: PathLike, samples: Iterable[Sample]) -> None:
    """Raises now, before the work is done, if the picture could not be written afterwards."""
    images = (sample.image for sample in samples)
    if Path(picture).exists() and any(isinstance(image, Path) and image.samefile(picture) for image in images):
        raise InputError(f"{picture}: is one of the labelled images; choose another name for the picture.")
    check_output(picture)
