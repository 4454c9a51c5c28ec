"""The parts of reading EAST records that TensorFlow's ops do."""

import functools

import numpy as np

from tfpipe.east.augment import PixelSlices
from tfpipe.east.scaling import PADDING_LEVEL
from tfpipe.east.types import GEOMETRY_CHANNELS, SIZE_MULTIPLE, STRIDE, Geometry, Image
from tfpipe.frameworks import tf
from tfpipe.sources.images import encode_image
from tfpipe.tasks.east.schema import make_record, record_size
from tfpipe.tasks.east.transforms import Record, decode_whole

# TensorFlow's default JPEG decoding differs from OpenCV and Pillow by up to three levels.
_EXACT = "INTEGER_ACCURATE"
_BLOBS = ("image/encoded", "maps/score", "maps/mask", "maps/geometry")


def decode_region(record: Record, region: PixelSlices) -> Image:
    """Of a JPEG, only the rows down to the region's last are read, and only the region's own blocks are transformed."""
    encoded, (rows, columns) = record["image/encoded"], region
    if encoded.startswith(b"\xff\xd8"):
        # Colour is interpolated from neighbours, which the columns at a window's edge would lack.
        left, right = max(columns.start - 2, 0), min(columns.stop + 2, record_size(record)[1])
        window = [rows.start, left, rows.stop - rows.start, right - left]
        try:
            with tf.device("CPU"):
                pixels = tf.raw_ops.DecodeAndCropJpeg(
                    contents=encoded, crop_window=window, channels=3, dct_method=_EXACT
                )
            return np.asarray(memoryview(pixels), np.uint8)[:, columns.start - left : columns.stop - left]
        except tf.errors.InvalidArgumentError:
            pass  # The other decoder either copes or names the image.
    return decode_whole(record, region)


def stored_batch(records: dict[str, tf.Tensor], geometry: Geometry) -> dict[str, tf.Tensor]:
    """A parsed batch -> images and stored maps, padded at the right and bottom to its largest, rounded up to 32."""
    if "valid" in records:
        records |= {name: tf.where(records["valid"], records[name], blank) for name, blank in _blank_record().items()}
    sizes = tf.cast(tf.stack([records["image/height"], records["image/width"]], axis=1), tf.int32)
    padded_size = _divided_up(tf.reduce_max(sizes, axis=0), SIZE_MULTIPLE) * SIZE_MULTIPLE
    encoded, *compressed = (records[name] for name in _BLOBS)
    scores, masks, geometries = (tf.io.decode_compressed(blobs, "ZLIB") for blobs in compressed)

    def image_of(content: tf.Tensor) -> tf.Tensor:
        return tf.io.decode_jpeg(content, channels=3, dct_method=_EXACT)  # It takes PNG too.

    def padded_record(blobs: tuple[tf.Tensor, tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, ...]:
        image = image_of(blobs[0])
        cells = _divided_up(tf.shape(image)[:2], STRIDE)
        planes = (tf.reshape(tf.io.decode_raw(blob, tf.uint8), cells) for blob in blobs[1:])
        missing = padded_size - tf.shape(image)[:2]
        missing_cells = padded_size // STRIDE - cells
        return (
            tf.pad(image, [[0, missing[0]], [0, missing[1]], [0, 0]], constant_values=PADDING_LEVEL),
            *(tf.pad(plane, [[0, missing_cells[0]], [0, missing_cells[1]]]) for plane in planes),
        )

    def padded_each() -> tuple[tf.Tensor, ...]:
        return tf.map_fn(padded_record, (encoded, scores, masks), fn_output_signature=(tf.uint8,) * 3)

    def as_they_are() -> tuple[tf.Tensor, ...]:
        """Stored crops need no padding, and the ops for it would take a tenth of their time."""
        shape = tf.concat([[-1], padded_size // STRIDE], 0)
        planes = (tf.reshape(tf.io.decode_raw(blobs, tf.uint8), shape) for blobs in (scores, masks))
        return tf.map_fn(image_of, encoded, fn_output_signature=tf.uint8), *planes

    images, score, mask = tf.cond(tf.reduce_all(sizes == padded_size), as_they_are, padded_each)
    channels = GEOMETRY_CHANNELS[geometry]
    cells = tf.reshape(tf.io.decode_raw(tf.strings.reduce_join(geometries), tf.float32), (-1, channels))
    # Flat and as flags, since `where` is several times slower on anything else.
    places = tf.where(tf.reshape(tf.cast(score, tf.bool), [-1]))
    boxes = tf.scatter_nd(places, cells, [tf.size(score, tf.int64), channels])
    boxes = tf.reshape(boxes, tf.concat([tf.shape(score), [channels]], 0))
    return {
        "images": tf.ensure_shape(images, (None, None, None, 3)),
        "score": tf.cast(score, tf.float32),
        "geometry": tf.ensure_shape(boxes, (None, None, None, channels)),
        "mask": tf.cast(mask, tf.float32),
        **({"valid": records["valid"]} if "valid" in records else {}),
    }


def _divided_up(value: tf.Tensor, divisor: int) -> tf.Tensor:
    return (value + divisor - 1) // divisor


@functools.cache
def _blank_record() -> Record:
    """Stands in for the rows that pad a last batch: one masked pixel."""
    record = make_record(
        name="",
        encoded=encode_image(np.zeros((1, 1, 3), np.uint8), ".png"),
        size=(1, 1),
        quads=np.zeros((1, 4, 2), np.float32),
        ignore=np.ones(1, bool),
        texts=[""],
        geometry="RBOX",
    )
    return {name: record[name] for name in _BLOBS} | dict.fromkeys(("image/height", "image/width"), np.int64(1))
