"""Which split of a folder of shards is meant."""

from collections.abc import Mapping
from pathlib import Path

from tfpipe.errors import InputError
from tfpipe.files import PathLike
from tfpipe.records import find_splits, is_data_set
from tfpipe.sources.layout import SPLIT_WORDS


def stored_splits(path: Path) -> dict[str, Path]:
    """A folder of shards by split, '' naming one without splits. Empty for anything else."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    return {"": path} if is_data_set(path) else find_splits(path)


def find_split(splits: Mapping[str, Path], *roles: str) -> Path | None:
    """The first split that is named for one of train, val and test, in the order given; '' stands for no splits."""
    by_role = {SPLIT_WORDS.get(name, name): folder for name, folder in reversed(list(splits.items()))}
    return next((splits.get(role, by_role[role]) for role in roles if role in by_role), None)


def pick_split(splits: Mapping[str, Path], given: PathLike, *roles: str) -> Path:
    if folder := find_split(splits, "", *roles):
        return folder
    wanted = " or ".join(roles)
    raise InputError(f"{given}: has the splits {', '.join(splits)}, and none is {wanted}; name the folder to use.")
