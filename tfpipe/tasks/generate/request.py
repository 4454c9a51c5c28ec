"""What data set to make."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import MISSING, asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from tfpipe._common.bucket_path import BucketPath
from tfpipe._common.files import PathLike, as_path
from tfpipe._common.validation import flattened, require_between
from tfpipe.east.augment import Augmentation
from tfpipe.east.types import GEOMETRY_CHANNELS, Geometry
from tfpipe.errors import InputError
from tfpipe.records.writing.shards import MAX_SHARDS
from tfpipe.sources.classes import Classes
from tfpipe.sources.synthetic import Scenes
from tfpipe.sources.synthetic.picture import LabelLevel

_RANGES = {"count": (1, 10**10), "files": (1, MAX_SHARDS), "crops": (0, 1000), "seed": (0, 2**63 - 1)}
_SPLIT_NAME = re.compile(r"[A-Za-z0-9][\w-]{0,63}")
_PATHS = ("source", "images", "fonts", "backgrounds", "words")
_FOR_LABELS = ("source", "images", "format", "classes", "skip_bad")
_FOR_SCENES = ("scene_size", "level", "kinds", "fonts", "backgrounds", "words")
_FOR_IMAGES = ("geometry", "crops", "augmentation")


@dataclass(frozen=True)
class DataRequest:
    source: PathLike | None = None
    """Labelled images. Without them the data is synthetic."""
    dataset: Literal["east", "numpy"] = "east"
    split: Mapping[str, float] | None = None
    """Each split's share of the images or rows."""
    count: int | None = None
    """Scenes or rows in all; of a source, how many of its first images to take."""
    seed: int | None = None
    """Of scenes, rows and crops. Where it is given, a source's images also go to the splits at random."""
    files: int | None = None
    """Shards in each split."""

    geometry: Geometry = "RBOX"
    crops: int = 0
    """Augmented crops to store of each training image, instead of the image."""
    augmentation: Augmentation = field(default_factory=Augmentation)

    images: PathLike | None = None
    format: str | None = None
    classes: Classes = None
    """Those that are text, where not all are."""
    skip_bad: bool = False

    scene_size: int = Scenes.size
    level: LabelLevel = Scenes.level
    kinds: tuple[str, ...] = Scenes.kinds
    fonts: PathLike | None = None
    backgrounds: PathLike | None = None
    """Photos without text, or labelled ones."""
    words: PathLike | None = None
    """A UTF-8 file of the words to draw."""

    def __post_init__(self) -> None:
        if self.dataset not in ("east", "numpy"):
            raise InputError(f"dataset is {self.dataset!r}; use 'east' or 'numpy'.")
        if self.geometry not in GEOMETRY_CHANNELS:
            raise InputError(f"geometry is {self.geometry!r}; use 'RBOX' or 'QUAD'.")
        for name, (low, high) in _RANGES.items():
            if (value := getattr(self, name)) is not None:
                require_between(name, value, low, high)
        for name in _PATHS:
            if (path := getattr(self, name)) and isinstance(as_path(path), BucketPath):
                raise InputError(
                    f"{as_path(path)}: images, labels, fonts and words are read from local files; copy them here. In a "
                    "bucket, tfpipe reads the data sets that `tfpipe gen-data` has written."
                )
        if self.classes is not None:  # One form, whose JSON does not depend on how they were given.
            names = [self.classes] if isinstance(self.classes, str) else self.classes
            object.__setattr__(self, "classes", tuple(sorted(map(str, names))) or None)
        if self.split is not None:
            _check_split(self.split)
        if self.dataset == "numpy":
            self._refuse(_FOR_LABELS + _FOR_SCENES + _FOR_IMAGES, "the numpy data set")
        elif self.source is None:
            self._refuse(_FOR_LABELS, "synthetic scenes, which are what is made without a source")
        else:
            self._refuse(_FOR_SCENES, "labelled images")
        if not self.crops and self.augmentation != Augmentation(min_text_px=self.augmentation.min_text_px):
            raise InputError("the augmentation settings shape stored crops; add --crops N, or leave them out.")

    def settings(self) -> dict[str, Any]:
        """As JSON values, without the paths: it is the files' content that counts, wherever they lie."""
        settings = {name: value for name, value in asdict(self).items() if name not in _PATHS}
        settings["split"] = self.split and list(self.split.items())  # Their order matters.
        return json.loads(json.dumps(settings))

    def matches(self, stored: object) -> bool:
        """Whether `stored`, any version's `settings()`, asks for the same data. What it lacks is at its default."""
        if not isinstance(stored, dict):
            return False
        earlier = flattened(DataRequest().settings()) | flattened(stored)
        return all(earlier[name] == value for name, value in flattened(self.settings()).items() if self._uses(name))

    def with_absolute_paths(self) -> "DataRequest":
        paths: dict[str, Any] = {name: Path(path).absolute() for name in _PATHS if (path := getattr(self, name))}
        return replace(self, **paths)

    def _uses(self, setting: str) -> bool:
        """Whether the setting affects this request's data. The default of one that does not may change freely."""
        name, _, inner = setting.partition(".")
        if name == "augmentation" and inner != "min_text_px":
            return bool(self.crops)
        return name not in _FOR_SCENES or self.source is None

    def _refuse(self, names: tuple[str, ...], what: str) -> None:
        for setting in fields(self):
            default = setting.default if setting.default_factory is MISSING else setting.default_factory()
            if setting.name in names and getattr(self, setting.name) != default:
                raise InputError(f"{setting.name} does not apply to {what}; leave it out.")


def _check_split(split: Mapping[str, float]) -> None:
    for name, share in split.items():
        if not _SPLIT_NAME.fullmatch(name):
            raise InputError(f"split {name!r}: a split's name is a folder's; use letters, digits, '-' and '_'.")
        if not share > 0:
            raise InputError(f"split {name}: its share is {share}; give one above 0, or leave the split out.")
    if len({name.casefold() for name in split}) < len(split):
        raise InputError(f"the splits {', '.join(split)} differ only in letter case; rename one.")
    total = sum(split.values())
    if not any(math.isclose(total, whole, rel_tol=0.011) for whole in (1, 100)):
        raise InputError(f"the splits' shares add up to {total:g}; they must make 1 or 100, as in train=0.9,val=0.1.")
