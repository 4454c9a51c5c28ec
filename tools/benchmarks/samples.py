"""Labels, images, maps and training samples, beside PaddleOCR's EAST loader."""

import functools
import importlib.util
import itertools
import json
import multiprocessing
import runpy
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import tfpipe
from tfpipe._common.machine import usable_cores
from tfpipe._common.parallel import map_in_order
from tools.benchmarks import image_inputs as images
from tools.benchmarks.harness import Call, Table, Work

_BATCH_SIZE = 16
_PASS_SECONDS = 0.7


def reading_labels(folder: Path) -> Work:
    return lambda: len(tfpipe.read_labels(folder))


def decoding(folder: Path, library: str, threads: int = 1) -> Work:
    import cv2

    from tfpipe.sources.images import find_images, read_image

    decode = {
        "tfpipe": read_image,
        "cv2": lambda content: cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB),
    }[library]
    contents = [path.read_bytes() for path in find_images(folder)[:200]]
    return lambda: sum(map_in_order(lambda content: decode(content) is not None, contents, threads))


def _paddle_loader() -> Any:
    """From its file, since the package itself needs Paddle."""
    package = Path(importlib.util.find_spec("paddleocr").origin).parent
    return runpy.run_path(str(package / "ppocr/data/imaug/east_process.py"))["EASTProcessTrain"]()


def making_maps(folder: Path, by_paddle: bool = False) -> Work:
    from tfpipe.sources.images import image_size

    boxes = [(sample.quads, sample.ignore, image_size(sample.image)) for sample in tfpipe.read_labels(folder)[:10]]
    if by_paddle:
        make = _paddle_loader().generate_quad
        return lambda: len([make(size, quads, ignore) is None for quads, ignore, size in boxes])
    return lambda: len([tfpipe.make_maps(*each, "QUAD") is None for each in boxes])


def _paddle_samples(samples: list) -> int:
    """Samples that it drops are not delivered. It is spared collating them and sending them to a parent."""
    import cv2

    cv2.setNumThreads(0)
    process, rng, delivered = _paddle_loader(), np.random.default_rng(), 0
    deadline = time.perf_counter() + 3
    while time.perf_counter() < deadline:
        sample = samples[rng.integers(len(samples))]
        image = cv2.imdecode(np.fromfile(sample.image, np.uint8), cv2.IMREAD_COLOR)
        delivered += process({"image": image, "polys": sample.quads.copy(), "ignore_tags": sample.ignore}) is not None
    return delivered


def paddle_crops(folder: Path) -> Work:
    pool, jobs = (
        multiprocessing.get_context("spawn").Pool(usable_cores()),
        [tfpipe.read_labels(folder)] * usable_cores(),
    )
    pool.map(len, jobs)
    return lambda: sum(pool.map(_paddle_samples, jobs))


def _taking(batches: Any) -> Work:
    def work() -> int:
        deadline, delivered = time.perf_counter() + _PASS_SECONDS, 0
        while time.perf_counter() < deadline:
            delivered += len(next(batches)[0])
        return delivered

    return work


def our_crops(shards: Path, options: dict[str, Any] | None = None, as_in_training: bool = False) -> Work:
    from tfpipe.tasks.east.dataset import training_input

    read = functools.partial(training_input, augment=True, tensorflow=True) if as_in_training else tfpipe.east_dataset
    batches = iter(read(shards, _BATCH_SIZE, shuffle=True, epochs=None, **options or {}))
    for _ in itertools.islice(batches, len(tfpipe.Records(shards)) // _BATCH_SIZE + 2):  # An epoch fills any cache.
        pass
    return _taking(batches)


def served_crops(shards: Path) -> Work:
    command = [sys.executable, "-m", "tfpipe", "data-service", "--port", "0", "--json"]
    service = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    return our_crops(shards, {"data_service": json.loads(service.stdout.readline())["address"]})


def decoding_crops(shards: Path) -> Work:
    from tfpipe.sources.images import read_image

    contents = [record["image/encoded"] for record in tfpipe.Records(shards)] * 5
    parts = [contents[start : start + _BATCH_SIZE] for start in range(0, len(contents), _BATCH_SIZE)]
    return lambda: sum(map_in_order(lambda part: sum(read_image(each) is not None for each in part), parts))


def float_lists(shards: Path) -> Work:
    """The usual recipe: the same crops and maps stored as float lists, and parsed one by one."""
    from tfpipe.frameworks import tf

    paths = [f"floats-{number}.tfrecords" for number in range(4)]
    for number, path in enumerate(paths):
        with tf.io.TFRecordWriter(path) as writer:
            for pixels, maps in itertools.islice(
                tfpipe.east_dataset(shards, 1, shard=(number, 4), tensorflow=False), 10
            ):
                arrays = {name: batch[0] for name, batch in {"image": pixels, **maps}.items()}
                lists = {name: {"float_list": {"value": array.ravel().tolist()}} for name, array in arrays.items()}
                writer.write(tf.train.Example(features={"feature": lists}).SerializeToString())
    wanted = {name: tf.io.FixedLenFeature(array.shape, tf.float32) for name, array in arrays.items()}
    files = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths)).repeat()
    records = files.interleave(tf.data.TFRecordDataset, num_parallel_calls=tf.data.AUTOTUNE).shuffle(32)
    parsed = records.map(lambda record: tuple(tf.io.parse_single_example(record, wanted).values()), tf.data.AUTOTUNE)
    return _taking(iter(parsed.batch(_BATCH_SIZE).prefetch(tf.data.AUTOTUNE)))


_SOURCES = {
    "1280x720 photos": (images.photos, images.photo_shards),
    "4000x3000 photos": (images.large_photos, images.large_photo_shards),
    "PNG scans of 2,000 words": (images.scans, images.scan_shards),
}
TABLES = [
    Table(
        "`read_labels`",
        [Call(title, reading_labels, folder) for title, (folder, _) in _SOURCES.items()],
        "Images",
    ),
    *(
        Table(
            f"Decoding {title}, one thread",
            [
                Call("`read_image`", decoding, folder, "tfpipe"),
                Call("`cv2.imdecode`", decoding, folder, "cv2", peer="cv2"),
            ],
            "Images",
        )
        for title, (folder, _) in _SOURCES.items()
    ),
    *(
        Table(
            f"QUAD maps of {title}",
            [Call("`make_maps`", making_maps, folder), Call("PaddleOCR", making_maps, folder, True, peer="paddleocr")],
        )
        for title, (folder, _) in list(_SOURCES.items())[:2]
    ),
    # PaddleOCR takes half a minute for each of these.
    Table("QUAD maps of scans of 2,000 words", [Call("`make_maps`", making_maps, images.scans)]),
    *(
        Table(
            f"Fresh 512 px crops of {title}",
            [
                Call("`east_dataset`", our_crops, shards),
                Call('`east_dataset(cache="memory")`', our_crops, shards, {"cache": "memory"}),
                Call("`east_dataset(tensorflow=False)`", our_crops, shards, {"tensorflow": False}),
                Call("as `train` takes them", our_crops, shards, {}, True),
                Call("as `train` takes them, cached", our_crops, shards, {"cache": "memory"}, True),
                Call("PaddleOCR, a process a core", paddle_crops, folder, peer="paddleocr"),
                Call("decoding the whole images alone", decoding, folder, "tfpipe", usable_cores(), floor=True),
            ],
            "Samples",
        )
        for title, (folder, shards) in _SOURCES.items()
    ),
    Table(
        "Stored 512 px crops",
        [
            Call("`east_dataset`", our_crops, images.crop_shards),
            Call("`east_dataset(tensorflow=False)`", our_crops, images.crop_shards, {"tensorflow": False}),
            Call("through `tfpipe data-service` on the same cores", served_crops, images.crop_shards),
            Call("float lists and `parse_single_example`", float_lists, images.crop_shards, peer="tensorflow"),
            Call("decoding the JPEGs alone", decoding_crops, images.crop_shards, floor=True),
        ],
        "Samples",
    ),
]
