import io
import pickle
import struct

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

from tfpipe.errors import InputError
from tfpipe.sources import images
from tfpipe.sources.images import check_image, find_images, image_size, read_image, storable_bytes

RED, BLUE, WHITE = (200, 30, 30), (30, 30, 200), (255, 255, 255)


def two_colours(left=RED, right=BLUE, mode="RGB"):
    picture = PIL.Image.new(mode, (40, 20), left)
    picture.paste(PIL.Image.new(mode, (20, 20), right), (20, 0))
    return picture


def encoded(picture, format, **settings):
    buffer = io.BytesIO()
    picture.save(buffer, format, **settings)
    return buffer.getvalue()


def noise(format):
    return encoded(PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)), format)


def with_orientation(orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    return exif


def sixteen_bits(left, right, suffix):
    pixels = np.array([[left] * 20 + [right] * 20] * 20, np.uint16) * 257
    return cv2.imencode(suffix, pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1].tobytes()


def assert_shows(image, left, right):
    assert (image.shape, image.dtype) == ((20, 40, 3), np.uint8)
    np.testing.assert_allclose([image[10, 4], image[10, 36]], [left, right], atol=6)


GREYS = (50,) * 3, (180,) * 3
PICTURES = {
    "JPEG": (encoded(two_colours(), "JPEG"), RED, BLUE),
    "progressive JPEG": (encoded(two_colours(), "JPEG", progressive=True), RED, BLUE),
    "grey JPEG": (encoded(two_colours(50, 180, "L"), "JPEG"), *GREYS),
    "CMYK JPEG": (encoded(two_colours().convert("CMYK"), "JPEG"), RED, BLUE),
    "JPEG with a video after it": (encoded(two_colours(), "JPEG") + b"ftypmp42", RED, BLUE),
    "JPEG with stray bytes": (encoded(two_colours(), "JPEG").replace(b"\xff\xda", b"\0\0\xff\xda"), RED, BLUE),
    "grey PNG": (encoded(two_colours(50, 180, "L"), "PNG"), *GREYS),
    "one-bit PNG": (encoded(two_colours(0, 1, "1"), "PNG"), (0, 0, 0), WHITE),
    "palette PNG": (encoded(two_colours().quantize(2), "PNG"), RED, BLUE),
    "transparent PNG": (encoded(two_colours((*RED, 255), (0, 0, 0, 0), "RGBA"), "PNG"), RED, WHITE),
    "half-transparent grey PNG": (encoded(two_colours((50, 255), (0, 128), "LA"), "PNG"), GREYS[0], (127,) * 3),
    "PNG with a transparent colour": (encoded(two_colours(), "PNG", transparency=BLUE), RED, WHITE),
    "16-bit grey PNG": (sixteen_bits(50, 180, ".png"), *GREYS),
    "16-bit colour PNG": (sixteen_bits(RED, BLUE, ".png"), RED, BLUE),
    "16-bit grey TIFF": (sixteen_bits(50, 180, ".tif"), *GREYS),
    "float TIFF": (encoded(two_colours(50 / 255, 180 / 255, "F"), "TIFF"), *GREYS),
    "CMYK TIFF": (encoded(two_colours().convert("CMYK"), "TIFF"), RED, BLUE),
    "TIFF": (encoded(two_colours(), "TIFF", compression="tiff_lzw"), RED, BLUE),
    "WebP": (encoded(two_colours(), "WEBP"), RED, BLUE),
    "BMP": (encoded(two_colours(), "BMP"), RED, BLUE),
    "animated GIF": (encoded(two_colours(), "GIF", save_all=True, append_images=[two_colours(BLUE, RED)]), RED, BLUE),
}


@pytest.mark.parametrize(("content", "left", "right"), PICTURES.values(), ids=PICTURES)
def test_every_kind_of_image_is_read_and_stored_as_a_viewer_shows_it(content, left, right):
    assert_shows(read_image(content), left, right)
    assert image_size(content) == check_image(content).size == (20, 40)
    stored = storable_bytes(content)
    assert stored.startswith((b"\xff\xd8", b"\x89PNG"))
    assert_shows(cv2.imdecode(np.frombuffer(stored, np.uint8), cv2.IMREAD_COLOR_RGB), left, right)
    assert_shows(np.array(PIL.Image.open(io.BytesIO(stored)).convert("RGB")), left, right)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_an_ordinary_image_is_stored_untouched_and_decoded_as_opencv_does(format):
    content = noise(format)
    assert storable_bytes(content) == content
    expected = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB)
    np.testing.assert_array_equal(read_image(content), expected)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_in_size_pixels_and_stored_bytes(format, orientation):
    picture = two_colours(50, 180, "L")
    picture.paste(255, (0, 0, 8, 8))
    content = encoded(picture, format, exif=with_orientation(orientation), quality=100)
    picture.info["exif"] = with_orientation(orientation).tobytes()
    upright = np.array(PIL.ImageOps.exif_transpose(picture).convert("RGB"))
    assert image_size(content) == upright.shape[:2] == ((40, 20) if orientation >= 5 else (20, 40))
    np.testing.assert_allclose(read_image(content), upright, atol=12)
    stored = PIL.Image.open(io.BytesIO(storable_bytes(content)))
    assert stored.getexif().get(0x0112, 1) == 1
    np.testing.assert_allclose(np.array(stored.convert("RGB")), upright, atol=20)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF"])
@pytest.mark.parametrize("kept", [0.001, 0.5, 0.95])
def test_a_cut_off_image_is_an_error_that_names_it(files, format, kept):
    content = noise(format)
    path = files({"photo.jpg": content[: int(kept * len(content))]}) / "photo.jpg"
    for read in (read_image, storable_bytes, check_image):
        with pytest.raises(InputError, match=r"photo\.jpg: is damaged or cut short"):
            read(path)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_an_image_that_lacks_its_middle_is_refused(format):
    content = noise(format)
    for read in (read_image, storable_bytes):
        with pytest.raises(InputError, match="damaged"):
            read(content[:2000] + content[4000:])


def test_a_png_with_one_wrong_bit_is_refused():
    content = bytearray(noise("PNG"))
    content[5000] ^= 1
    with pytest.raises(InputError, match="damaged"):
        storable_bytes(bytes(content))


@pytest.mark.parametrize(("content", "finding"), [(b"", "is empty"), (b"<html>", "is not a JPEG")])
def test_what_is_no_image_is_called_so(content, finding):
    with pytest.raises(InputError, match=finding) as raised:
        read_image(content)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_a_108_megapixel_header_is_within_the_limit_and_a_larger_one_is_not():
    def claiming(width, height):
        content = encoded(two_colours(), "BMP")
        return content[:18] + struct.pack("<ii", width, height) + content[26:]

    assert image_size(claiming(12_000, 9_000)) == (9_000, 12_000)
    with pytest.raises(InputError, match="over 128,000,000 pixels"):
        read_image(claiming(12_000, 11_000))


def test_images_are_found_in_natural_order_through_links_without_hidden_files(files):
    names = ["a/img_2.PNG", "a/img_10.jpg", "b.webp"]
    root = files(dict.fromkeys([*names, "._b.jpg", ".git/c.jpg", "__MACOSX/d.jpg", "notes.txt"], b""))
    (root / "a/loop").symlink_to(root)
    assert find_images(root) == [root / name for name in names]


@pytest.mark.parametrize("format", ["AVIF", "PPM", "JPEG2000", "TGA", "PCX", "QOI"])
def test_whatever_pillow_reads_is_found_read_and_checked(files, format):
    name = {"JPEG2000": "a.jp2"}.get(format, f"a.{format.lower()}")
    root = files({name: encoded(two_colours(), format)})
    assert find_images(root) == [root / name]
    assert_shows(read_image(storable_bytes(root / name)), RED, BLUE)
    with pytest.raises(InputError, match="damaged"):
        check_image(noise(format)[:-2000])


@pytest.mark.parametrize(
    ("start", "finding"),
    [
        (b"RIFF\x10\0\0\0AVI LIST", "is a video"),
        (b"\0\0\0\x18ftypmp42", "is a video"),
        (b"\x1aE\xdf\xa3", "is a video"),
        (b"\0\0\0\x18ftypheic", "is a HEIF image"),
        (b"%PDF-1.7", "is a PDF"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "is not a JPEG, PNG or other image"),
    ],
)
def test_a_video_or_a_document_is_named_as_one(start, finding):
    with pytest.raises(InputError, match=finding):
        read_image(start + bytes(100))


@pytest.mark.parametrize(("inks", "ground"), [((0, 60), 255), ((255, 230), 0), ((255, 0), 128)])
def test_transparency_goes_on_a_ground_that_the_content_shows_against(inks, ground):
    picture = PIL.Image.new("LA", (40, 20), (255, 0))
    for left, ink in zip((2, 30), inks, strict=True):
        picture.paste((ink, 255), (left, 5, left + 8, 15))
    image = read_image(encoded(picture, "PNG"))
    assert_shows(image, *([ink] * 3 for ink in inks))
    assert image[0, 20].tolist() == [ground] * 3


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_an_opened_picture_is_turned_by_its_exif_as_its_file_is(format):
    content = encoded(two_colours(), format, exif=with_orientation(6))
    picture = PIL.Image.open(io.BytesIO(content))
    assert read_image(content).shape == (40, 20, 3)
    for form in (picture, picture.convert("RGB"), PIL.ImageOps.exif_transpose(picture)):
        np.testing.assert_allclose(images.as_rgb(form), read_image(content), atol=4)


def test_no_page_of_a_tiff_is_dropped():
    content = encoded(two_colours(), "TIFF", save_all=True, append_images=[two_colours(BLUE, RED)])
    for read in (read_image, check_image, storable_bytes):
        with pytest.raises(InputError, match="has 2 pages"):
            read(content)
    first, second = images.read_pages(content)
    assert_shows(first, RED, BLUE)
    assert_shows(second, BLUE, RED)
    assert [len(images.read_pages(file)) for file in (content, PICTURES["animated GIF"][0])] == [2, 1]


def test_a_tiffs_thumbnail_is_no_page():
    thumbnail = two_colours().resize((8, 4))
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    content = encoded(two_colours(), "TIFF", save_all=True, append_images=[thumbnail])
    assert len(images.read_pages(content)) == 1
    assert_shows(read_image(content), RED, BLUE)


def test_a_link_to_itself_is_named_and_hides_no_other_image(files):
    root = files({"a.png": (8, 8)})
    (root / "loop.png").symlink_to("loop.png")
    assert find_images(root) == [root / "a.png", root / "loop.png"]
    with pytest.raises(InputError, match=r"loop\.png: cannot be opened"):
        read_image(root / "loop.png")
