"""The settings of training a detector."""

from dataclasses import dataclass

from tfpipe.east.augment import Augmentation
from tfpipe.east.scaling import Sizing
from tfpipe.east.types import Geometry
from tfpipe.networks.backbones.table import BackboneName
from tfpipe.tasks.recipe import Recipe


@dataclass(frozen=True)
class EastRecipe(Recipe):
    init: str = "bundled"
    """bundled, imagenet, none, or a trained model."""
    backbone: BackboneName | None = None
    """Left out: that of the trained model in `init`, or else resnet18."""
    teacher: str | None = None
    """A trained model whose maps are learned beside the labels, or none. Left out: `init`, if it is pruned."""
    frozen: tuple[str, ...] = ()
    """Layers whose names start with one of these are not trained."""
    geometry: Geometry | None = None
    """Left out: the data's."""
    augment: bool | None = None
    """Fresh crops, or the stored maps. Left out: stored maps for stored crops, fresh crops for whole photos."""
    cache_images: bool | None = None
    """Keep decoded photos in memory. Left out: only where the files are large, and so slow to decode."""
    augmentation: Augmentation = Augmentation()
    sizing: Sizing = Sizing()
