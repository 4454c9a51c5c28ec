"""Times reading labels and images: python tools/benchmarks/labels.py FOLDER_OF_LABELLED_PHOTOS"""

import argparse
import io
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import PIL.Image

from tfpipe.machine import usable_cores
from tfpipe.sources.audit import audit
from tfpipe.sources.images import find_images, read_image
from tfpipe.sources.labels import read_labels

DECODERS: dict[str, Callable[[bytes], object]] = {
    "tfpipe": read_image,
    "OpenCV": lambda content: cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB),
    "Pillow": lambda content: np.asarray(PIL.Image.open(io.BytesIO(content)).convert("RGB")),
}


def best_seconds(work: Callable[[], object], runs: int = 3) -> float:
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def images_a_second(decode: Callable[[bytes], object], contents: Sequence[bytes], threads: int) -> float:
    with ThreadPoolExecutor(threads) as pool:
        return len(contents) / best_seconds(lambda: list(pool.map(lambda content: decode(content) is None, contents)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    logging.disable(logging.WARNING)

    print(f"read_labels, {len(read_labels(folder)):,} images: {best_seconds(lambda: read_labels(folder)):.2f} s")
    print(f"audit: {best_seconds(lambda: audit(folder), runs=1):.2f} s")
    originals = [path.read_bytes() for path in find_images(folder)[:200]]
    pngs = [cv2.imencode(".png", read_image(content))[1].tobytes() for content in originals[:20]]
    for kind, contents in (("as they are", originals), ("as PNG", pngs)):
        for threads in sorted({1, usable_cores()}):
            rates = (f"{name} {images_a_second(decode, contents, threads):.0f}" for name, decode in DECODERS.items())
            print(f"images a second, {kind}, {threads} thread(s): {', '.join(rates)}")


if __name__ == "__main__":
    main()
