"""Checkpoints: one safetensors file each, with the run's state and a checksum in its header."""

import contextlib
import dataclasses
import functools
import json
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import google_crc32c
import numpy as np
import safetensors
import safetensors.numpy

from tfpipe._common.files import durable_path, local_copy, read_part
from tfpipe.errors import InputError
from tfpipe.estimator.types import (
    Json,
    Metrics,
    Shapes,
)

_logger = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]

_FORMAT_VERSION = 2
_FILE_NAME = re.compile(r"step-(\d+)\.safetensors")


@dataclass(frozen=True)
class State:
    """Everything but the variables that a run needs in order to go on as if it had never stopped."""

    run_id: str | None = field(default=None, compare=False)  # None where the run began in format version 1
    step: int = 0
    position: int = 0  # batches that each worker has taken from its input
    workers: int = 1
    input_seed: int = 0
    input_fingerprint: list[str] | None = None  # of the input that `position` counts in
    is_finished: bool = False  # the call that wrote it ran to its end
    skipped_steps: int = 0
    skipped_in_a_row: int = 0
    loss_scale: float = 2.0**15  # used under float16 only
    steps_at_this_scale: int = 0
    layout: str = ""  # the `description` of the batch structure that the step was traced for
    shapes: Shapes | None = None  # those that the step was traced for
    inputs: Json = None  # from `describe_inputs`, to build a model that declares no inputs
    identity: dict[str, Json] = field(default_factory=dict)
    evaluation_name: str | None = None
    evaluations: list[Metrics] = field(default_factory=list)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    state: State
    arrays: Arrays  # by group and position, such as `weights/3`
    names: dict[str, list[str]]  # each group's variables in order; empty for those from format version 1


class DamagedCheckpointError(InputError):
    pass


def list_checkpoints(model_dir: Path) -> list[Path]:
    """Oldest first."""
    paths = (path for path in (model_dir / "checkpoints").glob("step-*") if _FILE_NAME.fullmatch(path.name))
    return sorted(paths, key=_step_of)


def save_checkpoint(model_dir: Path, checkpoint: Checkpoint, keep: int | None) -> Path:
    path = model_dir / "checkpoints" / f"step-{checkpoint.state.step:08d}.safetensors"
    header = {"state": json.dumps(dataclasses.asdict(checkpoint.state)), "names": json.dumps(checkpoint.names)}
    header |= {"header_crc32c": _checksum(header, {}), "crc32c": _checksum(header, checkpoint.arrays)}
    with durable_path(path) as staged:
        staged.write_bytes(safetensors.numpy.save(checkpoint.arrays, header | {"format_version": str(_FORMAT_VERSION)}))
    paths = list_checkpoints(model_dir)
    # A later one can only be a damaged one, which the run passed over when it resumed.
    for damaged in paths[paths.index(path) + 1 :]:
        damaged.replace(damaged.with_suffix(".damaged"))
    if keep:
        for old in list_checkpoints(model_dir)[:-keep]:
            old.unlink()
    return path


def load_checkpoint(path: Path) -> Checkpoint:
    if not path.is_file():
        raise InputError(f"{path}: no such checkpoint; give a file such as checkpoints/step-00001000.safetensors.")
    try:
        with local_copy(path) as copy, safetensors.safe_open(copy, "numpy") as file:
            header = file.metadata() or {}
            version = int(header["format_version"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError) as error:
        raise DamagedCheckpointError(f"{path} is damaged, or is no checkpoint ({error}).") from error
    if version > _FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, and this tfpipe reads {_FORMAT_VERSION}. Upgrade it.")
    if header.get("crc32c") != _checksum(header, arrays):
        raise DamagedCheckpointError(f"{path} is damaged (its checksum does not match).")
    return Checkpoint(path, State(**json.loads(header["state"])), arrays, json.loads(header.get("names", "{}")))


def load_latest(model_dir: Path) -> Checkpoint | None:
    """The newest sound checkpoint. None means that there is none at all, never that all are damaged."""
    paths = list_checkpoints(model_dir)
    for path in reversed(paths):
        try:
            return load_checkpoint(path)
        except DamagedCheckpointError as error:
            if path == paths[0]:
                raise InputError(
                    f"{error} No sound one is left: restore one, or start over in another model folder."
                ) from error
            _warn_once(f"{error} Falling back to the one before it.", path.stat().st_mtime_ns)
    return None


def peek_state(model_dir: Path) -> State | None:
    """Enough to tell which run the folder holds, without reading its arrays. The step may be a damaged file's."""
    if paths := list_checkpoints(model_dir):
        with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
            # The file begins with its header's length. The library would need a download of all of it.
            size = int.from_bytes(read_part(paths[-1], 0, 8), "little")
            header = json.loads(read_part(paths[-1], 8, size))["__metadata__"]
            if (header["format_version"], header["header_crc32c"]) == (str(_FORMAT_VERSION), _checksum(header, {})):
                return State(**json.loads(header["state"]))
    checkpoint = load_latest(model_dir)
    return checkpoint.state if checkpoint else None


@functools.lru_cache(maxsize=16)
def _warn_once(text: str, modified_ns: int) -> None:
    """Once for each state of the file: `modified_ns` is only part of the cache's key."""
    _logger.warning(text)


def check_identity(model_dir: Path, state: State | None, identity: Mapping[str, Json]) -> None:
    saved = state.identity if state else {}
    lines = [
        f"  {key}: {json.dumps(saved[key])} in the checkpoint, {json.dumps(value)} now"
        for key, value in identity.items()
        if key in saved and saved[key] != value
    ]
    if lines:
        remedy = "Go back to those values to resume, or use another model folder."
        raise InputError("\n".join([f"{model_dir} holds a different run:", *lines, remedy]))


def _step_of(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))


def _checksum(header: Mapping[str, str], arrays: Arrays) -> str:
    checksum = google_crc32c.Checksum((header.get("state", "") + header.get("names", "")).encode())
    for name, array in sorted(arrays.items()):
        checksum.update(f"{name} {array.dtype} {list(array.shape)}".encode())
        checksum.update(array.tobytes())
    return checksum.hexdigest().decode()
