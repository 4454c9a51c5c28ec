"""EAST records as batches of images and maps."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfpipe._common.files import PathLike
from tfpipe.east.augment import Augmentation
from tfpipe.east.scaling import OWN_SIZE, Sizing
from tfpipe.east.types import Geometry
from tfpipe.errors import InputError
from tfpipe.estimator.types import Tensor
from tfpipe.pipeline import memory_budget_bytes
from tfpipe.records import Records
from tfpipe.tasks.batches import Data, batches, for_training
from tfpipe.tasks.east.schema import open_east
from tfpipe.tasks.east.transforms import (
    BOX_FEATURES,
    MAP_FEATURES,
    DecodedImages,
    FreshCrops,
    RegionDecoder,
    StoredMaps,
    decode_whole,
)


def east_dataset(
    path: Data,
    batch_size: int,
    *,
    size: int | Sequence[int] | None = None,
    augment: bool | Augmentation | None = None,
    cache: PathLike | None = None,
    geometry: Geometry | None = None,
    sizing: Sizing | None = None,
    tensorflow: bool = True,
    decode_region: RegionDecoder | None = None,
    **read_options: Any,
) -> Iterable[tuple[Tensor, dict[str, Tensor]]]:
    """A `tf.data.Dataset` of `(images, maps)`: uint8 images, and a dict of `score`, `geometry` and `mask`.

    `augment=True` (or an `Augmentation`) cuts a fresh crop of `size` pixels, 512 unless given, and makes its maps;
    with several sizes each batch takes one. `augment=False` gives images and maps as they are stored. Left out, stored
    crops are read as they are and whole photos are cropped. `cache="memory"` keeps decoded photos for fresh crops, and
    records otherwise. `tensorflow=False` gives the same batches as NumPy arrays, and `decode_region` replaces the
    decoder of the part of a photo that a fresh crop needs. Other options are `tfpipe.read`'s.
    """
    weights = path if isinstance(path, Mapping) else {path: 1.0}
    sources = {open_east(source): weight for source, weight in weights.items()}
    data = sources if isinstance(path, Mapping) else next(iter(sources))
    geometry = geometry or next(iter(sources)).metadata["geometry"]
    if tensorflow:
        from tfpipe.tasks.east import tf_decoding

    if crops_afresh(sources, augment):
        images = DecodedImages(memory_budget_bytes(read_options.get("memory_mib")) if cache == "memory" else 0)
        sizings = [_sizing_of(source, sizing or Sizing()) for source in sources]
        decode_region = decode_region or (tf_decoding.decode_region if tensorflow else decode_whole)
        transform = FreshCrops(_augmentation(augment, size), geometry, sizings, images, decode_region)
        read_options |= {"only": BOX_FEATURES, "transform": transform, "cache": None if cache == "memory" else cache}
        return batches(data, batch_size, images_and_maps, tensorflow, **read_options)

    if others := {source.metadata["geometry"] for source in sources} - {geometry}:
        raise InputError(
            f"the stored maps are {others.pop()}, not {geometry}; make fresh crops, or generate them anew."
        )

    def decoded(batch: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        return images_and_maps(tf_decoding.stored_batch(batch, geometry) if tensorflow else batch)

    read_options |= {"only": MAP_FEATURES, "cache": cache, "transform": None if tensorflow else StoredMaps(geometry)}
    return batches(data, batch_size, decoded, tensorflow, **read_options)


def training_input(
    path: Data, batch_size: int, *, augment: bool | Augmentation, tensorflow: bool, **options: Any
) -> Iterable[tuple[Tensor, dict[str, Tensor]]]:
    """`east_dataset` for the Estimator. Fresh crops are all Python's work, so they come straight from the feed."""
    if tensorflow and augment and options.get("data_service") is None:
        from tfpipe.tasks.east.tf_decoding import decode_region

        return east_dataset(path, batch_size, augment=augment, tensorflow=False, decode_region=decode_region, **options)
    return for_training(east_dataset(path, batch_size, augment=augment, tensorflow=tensorflow, **options))


def _augmentation(augment: bool | Augmentation | None, size: int | Sequence[int] | None) -> Augmentation:
    augmentation = augment if isinstance(augment, Augmentation) else Augmentation()
    if size is None:
        return augmentation
    return dataclasses.replace(augmentation, sizes=tuple(size) if isinstance(size, Sequence) else (size,))


def crops_afresh(sources: Iterable[Records], augment: bool | Augmentation | None) -> bool:
    return not all(source.metadata.get("crops") for source in sources) if augment is None else bool(augment)


def _sizing_of(source: Records, sizing: Sizing) -> Sizing:
    """Stored crops were brought to scale when they were cut."""
    return OWN_SIZE if source.metadata.get("crops") else sizing


def images_and_maps(batch: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
    return batch["images"], {name: value for name, value in batch.items() if name != "images"}
