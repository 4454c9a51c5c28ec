"""The labelled images, their shards and the models that the benchmarks read."""

import os
from collections.abc import Iterable
from pathlib import Path
from random import Random

import numpy as np

import tfpipe
from tools.benchmarks.workspace import Input, Workspace, made_once

FEW = 40


def _save(folder: Path, name: str, image: np.ndarray, quads: np.ndarray, ignore: Iterable[bool]) -> None:
    import PIL.Image

    PIL.Image.fromarray(image).save(folder / name, quality=92)
    _save_labels(folder, name, quads, ignore)


def _save_labels(folder: Path, name: str, quads: np.ndarray, ignore: Iterable[bool]) -> None:
    rows = zip(np.reshape(quads, (-1, 8)).round().astype(int).tolist(), ignore, strict=True)
    lines = [f"{','.join(map(str, corners))},{'###' if flag else 'word'}\n" for corners, flag in rows]
    (folder / f"gt_{Path(name).stem}.txt").write_text("".join(lines))


def _link(folder: Path, images: Iterable[Path]) -> None:
    for number, image in enumerate(images):
        (folder / f"img_{number}.jpg").symlink_to(image)
        (folder / f"gt_img_{number}.txt").symlink_to(image.with_name(f"gt_{image.stem}.txt"))


@made_once
def originals(folder: Path, workspace: Workspace) -> None:
    from tfpipe.sources.box_counts import are_outside
    from tfpipe.sources.images import read_image
    from tfpipe.sources.synthetic import Scenes

    if workspace.photos:
        for number, sample in enumerate(tfpipe.read_labels(workspace.photos)):
            _save_labels(folder, f"img_{number}.jpg", sample.quads, sample.ignore)
            (folder / f"img_{number}.jpg").write_bytes(sample.image.read_bytes())
        return
    for number, sample in enumerate(map(Scenes(1280, seed=7).__getitem__, range(100))):
        shown = ~are_outside(sample.quads, (720, 1280))
        quads, is_cut = sample.quads[shown], sample.quads[shown, :, 1].max(axis=1, initial=0) > 720
        _save(folder, f"img_{number}.jpg", read_image(sample.image)[:720], quads, sample.ignore[shown] | is_cut)


def _photos(count: int) -> Input:
    """The last `count`, which of ICDAR 2015 train are validation photos; over and over if there are too few."""

    def make(folder: Path, workspace: Workspace) -> None:
        from tfpipe.sources.images import find_images

        images = find_images(workspace.path(originals))
        _link(folder, (images[number % len(images)] for number in range(-count, 0)))

    return Input(f"photos_{count}", make)


one_photo, few_photos, photos, many_photos = map(_photos, (1, FEW, 1000, 10_000))


@made_once
def large_photos(folder: Path, workspace: Workspace) -> None:
    """4000x3000, with a sensor's noise, so that the files are as large as a phone's."""
    import cv2

    from tfpipe.sources.images import read_image

    noise = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1)).repeat(3, axis=2).astype(np.int16)
    for number, sample in enumerate(tfpipe.read_labels(workspace.path(few_photos))[:20]):
        image = read_image(sample.image)
        large = cv2.add(cv2.resize(image, (4000, 3000), interpolation=cv2.INTER_CUBIC), noise, dtype=cv2.CV_8U)
        _save(
            folder,
            f"img_{number}.jpg",
            large,
            sample.quads * np.divide((4000, 3000), image.shape[1::-1]),
            sample.ignore,
        )


@made_once
def scans(folder: Path, workspace: Workspace) -> None:
    """Grey A4 pages at 300 dpi as PNG, of 2,000 words each."""
    from PIL import Image, ImageDraw, ImageFont

    from tfpipe.sources.synthetic import Scenes
    from tfpipe.sources.synthetic.picture import SceneContext

    english = Scenes().scripts[0]
    for number in range(10):
        page, font, rng = Image.new("L", (2480, 3508), 238), ImageFont.load_default(28), Random(number)
        pen, quads, (x, y) = ImageDraw.Draw(page), [], (60, 60)
        for word in SceneContext(rng, 0, english, english, ()).prose(2500).split()[:2000]:
            if x + font.getlength(word) > 2420:
                x, y = 60, y + 41
            pen.text((x, y), word, 25, font)
            left, top, right, bottom = pen.textbbox((x, y), word, font)
            quads.append([left, top, right, top, right, bottom, left, bottom])
            x = right + 14
        grain = np.random.default_rng(number).integers(0, 6, (3508, 2480), np.uint8)
        _save(folder, f"page_{number}.png", np.array(page) + grain, np.array(quads), [False] * len(quads))


def _shards_of(source: Input, crops: int = 0, size: int = 512) -> Input:
    def make(folder: Path, workspace: Workspace) -> None:
        from tfpipe.east.augment import Augmentation
        from tfpipe.tasks.generate import DataRequest, generate

        generate(DataRequest(workspace.path(source), crops=crops, augmentation=Augmentation((size,))), folder)

    return Input(f"{source.name}_shards_{crops}_{size}", make)


photo_shards, large_photo_shards, scan_shards = map(_shards_of, (photos, large_photos, scans))
crop_shards, small_crop_shards = _shards_of(few_photos, 4), _shards_of(few_photos, 4, 256)


@made_once
def results(folder: Path, workspace: Workspace) -> None:
    """Result files for `photos`: their own labels."""
    for labels in workspace.path(photos).glob("gt_*.txt"):
        (folder / labels.name.replace("gt_", "res_")).symlink_to(labels)


@made_once
def public_sets(folder: Path, workspace: Workspace) -> None:
    for name in ("icdar2015", "sroie", "validation"):
        (folder / name).symlink_to(Path(os.environ["TFPIPE_TEST_DATA"], name).resolve())


@made_once
def opencv_models(folder: Path, workspace: Workspace) -> None:
    """The ResNet-50 is untrained, which costs the network no less. With nothing to decode it flatters the peer."""
    from tfpipe.inference.export import opencv
    from tfpipe.inference.export.float_model import FloatModel
    from tfpipe.inference.model_file import ModelDescription

    tfpipe.export(None, "opencv", folder / "bundled.onnx")
    opencv.write(FloatModel(folder, ModelDescription("resnet50"), {}), folder / "resnet50.onnx")
