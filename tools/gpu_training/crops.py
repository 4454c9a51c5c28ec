"""Batches of crops from a process for each core. A process draws new scenes whenever the GPU has batches enough."""

import atexit
import contextlib
import dataclasses
import math
import mmap
import multiprocessing
import os
import queue
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

import cv2
import numpy as np

from tfpipe._common.parallel import map_in_order
from tfpipe.east.augment import Augmentation, Photo, random_crop
from tfpipe.east.maps import make_maps
from tfpipe.east.scaling import Sizing
from tfpipe.east.types import GEOMETRY_CHANNELS, STRIDE, Maps
from tfpipe.sources.images import encode_image, find_images, read_image
from tfpipe.sources.labels import read_labels
from tfpipe.sources.sample import Sample
from tfpipe.sources.synthetic import Scenes
from tfpipe.sources.synthetic.fonts import find_fonts
from tools.corpus.pages import damaged_copies
from tools.gpu_training import distortions

CROP_PX = 384
_CELLS = CROP_PX // STRIDE
_FIELDS = {
    "images": ((CROP_PX, CROP_PX, 3), np.uint8),
    "score": ((_CELLS, _CELLS), np.float32),
    "geometry": ((_CELLS, _CELLS, GEOMETRY_CHANNELS["RBOX"]), np.float32),
    "mask": ((_CELLS, _CELLS), np.float32),
}
_AUGMENTATION = Augmentation(
    scales=(0.42, 0.8, 1.0, 1.2, 1.6, 2.3), max_stretch=1.45, turned_ratio=0.14, background_ratio=0.15, min_text_px=5
)
_FLAT_AUGMENTATION = dataclasses.replace(_AUGMENTATION, max_degrees=3, max_stretch=1.25)
# Of every hundred crops. The first four are folders of the corpus, and the others are drawn.
_SHARES = {"street": 29, "receipts": 4, "backgrounds": 3, "unlabelled": 4}
_DRAWN_SHARES = {"signs": 29, "signs on shapes": 4, "graphics": 13, "paper": 10, "pages": 4}
_PHOTOGRAPHED = ("street", "backgrounds", "unlabelled", "signs", "signs on shapes")
_KEPT_SCENES, _NEW_SCENES_A_CROP = 300, 0.08
_CROPS_OF_A_PAGE = 8

Batch = dict[str, np.ndarray]


@dataclasses.dataclass
class Corpus:
    photos: dict[str, list[Photo]]
    pages: list[Sample]
    backgrounds: tuple[Sample, ...]
    fonts: dict[str, tuple[Path, ...]]


def _decoded(sample: Sample) -> Photo:
    return Photo.of(read_image(sample.image), sample.quads, sample.ignore)


def load_corpus(folder: Path, threads: int) -> Corpus:
    """README.md beside this file lists the folders."""
    labelled = {name: read_labels(folder / name, skip_bad=True) for name in ("street", "receipts", "backgrounds")}

    def as_background(photo: Photo) -> Sample:
        encoded = encode_image(photo.read(np.s_[:, :]), ".jpg", 92)
        return Sample("", encoded, photo.quads, photo.ignore, ("",) * len(photo.quads))

    photos = {name: list(map_in_order(_decoded, samples, threads)) for name, samples in labelled.items()}
    if (folder / "unlabelled").is_dir():
        images = map_in_order(read_image, find_images(folder / "unlabelled"), threads)
        photos["unlabelled"] = [Photo.of(image, np.empty((0, 4, 2), np.float32), np.empty(0, bool)) for image in images]
    backgrounds = tuple(map_in_order(as_background, photos["street"] + photos["backgrounds"], threads))
    fonts = {name: find_fonts(folder / "fonts" / name) for name in ("common", "text", "display")}
    return Corpus(photos, read_labels(folder / "pages", skip_bad=True), backgrounds, fonts)


class Cropper:
    """One process's crops. It takes only its share of the fonts, so that their glyphs stay in its cache."""

    def __init__(self, corpus: Corpus, seed: int, worker: int, workers: int) -> None:
        self._corpus, seed = corpus, seed * 1000 + worker
        self._rng, self._generator = Random(seed), np.random.default_rng(seed)
        common = corpus.fonts["common"]
        text, display = (corpus.fonts[name][worker::workers] for name in ("text", "display"))
        signs = Scenes(640, seed=seed, fonts=common + 2 * (text + display), kinds=("street",))
        others = Scenes(seed=seed, fonts=common + text + display[::3], backgrounds=corpus.backgrounds)
        self._scenes = {
            "signs": dataclasses.replace(signs, backgrounds=corpus.backgrounds),
            "signs on shapes": signs,
            "graphics": dataclasses.replace(others, size=384, kinds=("graphic",)),
            "paper": dataclasses.replace(others, kinds=("page", "form", "receipt")),
        }
        self._photos = corpus.photos | {kind: [] for kind in _DRAWN_SHARES}
        self._shares = {kind: share for kind, share in (_SHARES | _DRAWN_SHARES).items() if kind in self._photos}
        self.drawn = 0
        for kind in _DRAWN_SHARES:
            self._draw(kind)

    def draw_a_scene(self) -> None:
        shares = _DRAWN_SHARES | {"pages": _DRAWN_SHARES["pages"] / _CROPS_OF_A_PAGE}
        self._draw(self._rng.choices(list(shares), list(shares.values()))[0])

    def _draw(self, kind: str) -> None:
        self.drawn += 1
        if kind == "pages":
            samples = list(damaged_copies(self._rng, self._rng.choice(self._corpus.pages)))
        else:
            samples = [self._scenes[kind][self.drawn]]
        self._photos[kind] += map(_decoded, samples)
        del self._photos[kind][:-_KEPT_SCENES]

    def fill(self, batch: Batch) -> None:
        rng = self._rng
        for name in Maps._fields:
            batch[name].fill(1 if name == "mask" else 0)
        for row in range(len(batch["images"])):
            if rng.random() < _NEW_SCENES_A_CROP:
                self.draw_a_scene()
            (kind,) = rng.choices(list(self._shares), list(self._shares.values()))
            augmentation = _AUGMENTATION if kind in _PHOTOGRAPHED else _FLAT_AUGMENTATION
            crop = random_crop(rng.choice(self._photos[kind]), CROP_PX, self._generator, augmentation, Sizing())
            image = crop.image
            if kind in _PHOTOGRAPHED:
                crop = distortions.bent(rng, crop) if rng.random() < (0.2 if kind == "street" else 0.1) else crop
                image = distortions.through_another_camera(rng, crop.image)
            batch["images"][row] = distortions.recoloured(rng, image)
            maps = Maps._make(batch[name][row] for name in Maps._fields)
            make_maps(crop.quads, crop.ignore, (CROP_PX, CROP_PX), min_text_px=augmentation.min_text_px, out=maps)
            if kind == "unlabelled":
                maps.mask.fill(0)


class Batches:
    """Batches in shared memory. Make it before JAX is imported, since it forks."""

    def __init__(self, corpus: Callable[[], Corpus], batch_size: int, workers: int, seed: int) -> None:
        def shared(shape: tuple[int, ...], dtype: type) -> np.ndarray:
            memory = mmap.mmap(-1, batch_size * math.prod(shape) * np.dtype(dtype).itemsize)
            return np.frombuffer(memory, dtype).reshape(batch_size, *shape)

        self._context = multiprocessing.get_context("fork")
        self.slots = [{name: shared(*field) for name, field in _FIELDS.items()} for _ in range(2 * workers + 2)]
        self._free, self._full = self._context.Queue(), self._context.Queue()
        self.scenes_drawn = self._context.RawArray("l", workers)
        self._ended = self._context.Event()
        self._parent = self._context.Process(target=self._start_workers, args=(corpus, workers, seed))
        self._parent.start()
        atexit.register(self._ended.set)

    @contextlib.contextmanager
    def next(self) -> Iterator[Batch]:
        """The batch is overwritten once the block ends."""
        slot = None
        while slot is None:
            if not self._parent.is_alive():
                raise RuntimeError("the processes that make the crops have ended; their error is printed above.")
            with contextlib.suppress(queue.Empty):
                slot = self._full.get(timeout=1)
        yield self.slots[slot]
        self._free.put(slot)

    def _start_workers(self, load: Callable[[], Corpus], workers: int, seed: int) -> None:
        cv2.setNumThreads(0)
        corpus = load()
        processes = [
            self._context.Process(target=self._work, args=(corpus, seed, worker, workers), daemon=True)
            for worker in range(workers)
        ]
        for process in processes:
            process.start()
        for slot in range(len(self.slots)):
            self._free.put(slot)
        # Then this process ends, and its workers with it.
        needed = [multiprocessing.parent_process(), *processes]
        while all(process.is_alive() for process in needed) and not self._ended.wait(1):
            pass

    def _work(self, corpus: Corpus, seed: int, worker: int, workers: int) -> None:
        os.nice(10)  # The thread that drives the GPU comes first.
        cropper = Cropper(corpus, seed, worker, workers)
        while True:
            try:
                slot = self._free.get_nowait()
            except queue.Empty:
                cropper.draw_a_scene()
            else:
                cropper.fill(self.slots[slot])
                self._full.put(slot)
            self.scenes_drawn[worker] = cropper.drawn
