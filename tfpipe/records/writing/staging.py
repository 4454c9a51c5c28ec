"""Publishing a data set, or a folder of splits, as a whole."""

import contextlib
import fcntl
import hashlib
import itertools
import os
import shutil
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from tfpipe._common.bucket_client import concurrently
from tfpipe._common.bucket_lease import leased
from tfpipe._common.bucket_path import BucketPath
from tfpipe._common.files import PathLike, as_path, is_taken, real_path
from tfpipe._common.output_folder import inside
from tfpipe.errors import InputError
from tfpipe.records.features import Features, Layout
from tfpipe.records.manifest import (
    INCOMPLETE,
    MANIFEST,
    STAGING,
    Manifest,
    Shard,
    Swap,
    checked_metadata,
    find_manifest,
    shard_name,
)
from tfpipe.records.reading import storage

_BUCKET_LOCK = ".tfpipe-lock"
_COARSEST_TICK_NS = 2 * 10**9  # Of any file system's clock.


class Staging:
    """A hidden folder to write shards in. It becomes `out` when the block ends well, and is removed otherwise.

    With `delete`, the files that the manifests in `out` list are replaced. No other file is ever touched.
    """

    def __init__(self, out: PathLike, splits: Sequence[str] = (), *, delete: bool = False) -> None:
        for split in splits:
            if not split or split.startswith(".") or "/" in split:
                raise InputError(f"a split cannot be named {split!r}; use a plain folder name such as 'train'.")
        self._out, self._splits, self._delete = real_path(as_path(out)), tuple(splits), delete
        self._manifests: dict[str, Manifest] = {}
        self._held = contextlib.ExitStack()
        # A folder that exists may be a mount point, into which nothing can be renamed from outside.
        if isinstance(self._out, BucketPath) or self._out.exists():
            self._root = inside(self._out, STAGING)
        else:
            digest = hashlib.sha256(os.fsencode(self._out.name)).hexdigest()[:16]  # The name itself may be too long.
            self._root = inside(self._out.parent, f"{STAGING}-{digest}")
        # In a bucket, an upload of a job that was killed may still arrive.
        self._files = self._root / (uuid.uuid4().hex if isinstance(self._out, BucketPath) else "files")

    def __enter__(self) -> Self:
        if is_taken(self._out) and not self._out.is_dir():
            raise InputError(f"{self._out} is a file, or a link that leads nowhere; a data set needs a folder.")
        refusal = f"{self._out} is being written by another job; wait, or choose another folder."
        with contextlib.ExitStack() as held:
            if isinstance(self._out, BucketPath):
                held.enter_context(leased(str(self._out / _BUCKET_LOCK), refusal))
                _settle(self._out)  # What a killed job left.
                self._replaceable_files()
                held.callback(_settle, self._out)
            else:
                self._replaceable_files()
                self._root.mkdir(parents=True, exist_ok=True)
                try:
                    fcntl.flock(held.enter_context((self._root / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise InputError(refusal) from None
                held.callback(shutil.rmtree, self._root, ignore_errors=True)
                shutil.rmtree(self._files, ignore_errors=True)  # What a killed job left.
            for split in self._splits or ("",):
                self.folder(split).mkdir(parents=True)
            self._held = held.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._held:
            if error_type is None:
                self._publish()

    def folder(self, split: str = "") -> Path:
        return self._files / split

    def finish(
        self,
        features: Features,
        shards: Iterable[Shard],
        *,
        split: str = "",
        metadata: Mapping[str, Any] | None = None,
        layout: Layout = Layout.EXAMPLE,
    ) -> Manifest:
        """Writes one split's manifest, once all of its shards are there."""
        ordered = tuple(sorted(set(shards), key=lambda shard: shard.name))
        names = [shard_name(index, len(ordered), ordered[0].compression) for index in range(len(ordered))]
        if not ordered or names != [shard.name for shard in ordered]:
            raise InputError(f"{self._out / split}: the shards are not a whole set: {[s.name for s in ordered]}.")
        manifest = Manifest(dict(features), ordered, checked_metadata(metadata), self._splits, layout)
        manifest.save(self.folder(split))
        self._manifests[split] = manifest
        return manifest

    def _publish(self) -> None:
        new = []
        for split in self._splits or ("",):
            if split not in self._manifests:
                raise InputError(f"{self._out / split} was not finished, so nothing was published.")
            new += [Path(split, name) for name in self._manifests[split].file_names]
        if isinstance(self._out, BucketPath):
            swap = Swap(self._old_files(new) | set(new), set(new), self._files.name)
            (self._out / INCOMPLETE).write_bytes(swap.as_bytes())
            return
        for stray in {path for path in self._files.rglob("*") if path.is_file()} - {self._files / name for name in new}:
            stray.unlink()  # What a worker that died left of a shard.
        if not self._out.exists():
            self._files.rename(self._out)
            return
        if old := self._old_files(new):
            for name in new:
                _stamp_apart(self._files / name, self._out / name)
                _flush_to_disk(self._files / name)
        self._swap(old, new)

    def _old_files(self, new: list[Path]) -> set[Path]:
        old = self._replaceable_files()
        added = [self._out / name for name in new if name not in old]
        for path in itertools.compress(added, storage.for_each(is_taken, added, isinstance(self._out, BucketPath))):
            raise InputError(f"{path} is in the way, and no manifest lists it; move it first.")
        return old

    def _swap(self, old: set[Path], new: list[Path]) -> None:
        """The marker lists every file of both, so that the next job can clear up if this one is killed."""
        staged_marker = self._root / INCOMPLETE
        staged_marker.write_bytes(Swap({*old, *new}, set(new), None).as_bytes())
        marker = staged_marker.replace(self._out / INCOMPLETE)
        for name in old:
            (self._out / name).unlink(missing_ok=True)
        for name in new:
            (self._out / name).parent.mkdir(exist_ok=True)
            shutil.move(self._files / name, self._out / name)
        for dropped_split in {name.parent for name in old} - {name.parent for name in new} - {Path()}:
            with contextlib.suppress(OSError):
                (self._out / dropped_split).rmdir()
        marker.unlink()

    def _replaceable_files(self) -> set[Path]:
        """Relative to `out`. Refuses where there is a data set to lose and no leave to delete it."""
        if not self._out.exists():
            return set()
        for split in self._splits:
            if inside(self._out, split).is_symlink():
                raise InputError(f"{self._out / split} is a link to another folder in {self._out}; remove the link.")
        if (self._out / INCOMPLETE).exists():
            return {file for file in Swap.load(self._out).files if not (self._out / file.parent).is_symlink()}
        files = set()
        for name in ["", *_folders_in(self._out)]:
            manifest = find_manifest(str(self._out / name))
            is_written = name in (self._splits or ("",))
            if manifest and (is_written or not name or name in manifest.splits):
                files |= {Path(name, file) for file in manifest.file_names}
            elif is_written and (self._out / name / MANIFEST).exists():
                raise InputError(f"{self._out / name / MANIFEST} is not tfpipe's; choose another folder.")
        if files and not self._delete:
            raise InputError(
                f"{self._out} already holds a data set; choose another folder, or replace it with --delete "
                "(delete=True in Python)."
            )
        return files


def _folders_in(out: Path) -> list[str]:
    """Those of its own that may hold a data set."""
    if isinstance(out, BucketPath):
        return [name for name, is_folder in out.entries().items() if is_folder]
    return [child.name for child in out.iterdir() if not child.is_symlink() and os.access(child / MANIFEST, os.R_OK)]


def _settle(out: BucketPath) -> None:
    """Copies a data set that has been published into its place, and empties the staging folder.

    Readers take the staged files while the marker is there, so this may be cut off and begun again at any point.
    """
    if (out / INCOMPLETE).is_file() and (swap := Swap.load(out)).staged:
        staged = out / STAGING / swap.staged
        # All old files go first, so that a reader that opened them cannot also find new ones.
        concurrently(lambda name: (out / name).unlink(), swap.files)
        concurrently(lambda name: (staged / name).copy_to(out / name), swap.new)
        (out / INCOMPLETE).unlink()
    (out / STAGING).clear()


def _stamp_apart(new: Path, old: Path) -> None:
    """Readers know a shard by its size and time, and a quick rewrite can fall within one tick of the clock."""
    if old.exists() and (stamp := storage.stamp_of(str(new))) == storage.stamp_of(str(old)):
        os.utime(new, ns=(stamp.modified_ns + _COARSEST_TICK_NS,) * 2)


def _flush_to_disk(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
