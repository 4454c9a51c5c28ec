"""Inputs that are made on first use, and kept for later runs."""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tfpipe._common.files import atomic_path


@dataclass(frozen=True)
class Input:
    """`make(folder, workspace)` fills a new folder."""

    name: str
    make: Callable[[Path, "Workspace"], object]
    inside: str = ""

    def __truediv__(self, inside: str) -> "Input":
        return Input(self.name, self.make, inside)


def made_once(make: Callable[[Path, "Workspace"], object]) -> Input:
    return Input(make.__name__, make)


class Workspace:
    """Each folder of `photos` has inputs of its own, since many are made from them."""

    def __init__(self, folder: Path, photos: Path | None) -> None:
        self.photos = photos and photos.resolve()
        source = hashlib.sha256(bytes(self.photos)).hexdigest()[:8] if self.photos else "synthetic"
        self.folder = folder.resolve() / source
        self.folder.mkdir(parents=True, exist_ok=True)

    def path(self, wanted: Input) -> Path:
        folder = self.folder / wanted.name
        if not folder.exists():
            print(f"making {wanted.name}", file=sys.stderr, flush=True)
            with atomic_path(folder) as staged:
                staged.mkdir()
                wanted.make(staged, self)
        return folder / wanted.inside

    def resolved(self, arguments: tuple) -> list:
        return [self.path(argument) if isinstance(argument, Input) else argument for argument in arguments]
