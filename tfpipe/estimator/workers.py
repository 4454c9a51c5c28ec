"""This process's place among the workers of a job."""

import contextlib
import json
import os
import re

from tfpipe.errors import InputError, TfpipeError
from tfpipe.estimator.types import (
    WorkerShard,
)

_ROLES = ("chief", "worker")


class TrainingError(TfpipeError, RuntimeError):
    """A run that cannot go on: its loss stays non-finite, or a worker is lost. Its checkpoints are sound."""

    exit_code = 1


def read_cluster() -> tuple[list[str], int]:
    """`TF_CONFIG` -> (every worker's address, the chief's first; this worker's number). No addresses without one."""
    text = os.environ.get("TF_CONFIG", "").strip()
    try:
        config = json.loads(text or "{}")
        if not config.get("cluster"):
            return [], 0
        others = sorted(set(config["cluster"]) - set(_ROLES))
        tasks = [(role, index) for role in _ROLES for index in range(len(config["cluster"].get(role, ())))]
        number = tasks.index((config["task"]["type"], int(config["task"]["index"])))
        addresses = [config["cluster"][role][index] for role, index in tasks]
        if not all(re.fullmatch(r".+:\d{1,5}", address) for address in addresses):
            raise ValueError
    except ValueError, KeyError, TypeError, AttributeError:
        raise InputError(
            f"TF_CONFIG is {text!r}; it must be JSON that names the cluster and one task in it, such as "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}.'
        ) from None
    if others:
        raise InputError(f"TF_CONFIG lists {', '.join(others)} tasks; list only chief and worker, which also evaluate.")
    return addresses, number


def own_shard() -> WorkerShard:
    addresses, number = read_cluster()
    return number, len(addresses) or 1


def is_chief() -> bool:
    return own_shard()[0] == 0


class Workers:
    """A job of one process and one device. `tf_strategy.Strategy` is the same for several."""

    shard: WorkerShard = (0, 1)
    local_replicas = 1

    @property
    def is_chief(self) -> bool:
        return self.shard[0] == 0

    def scope(self) -> contextlib.AbstractContextManager[None]:
        """Where the variables that are trained must be made."""
        return contextlib.nullcontext()

    def gather[JsonValue](self, value: JsonValue) -> list[JsonValue]:
        """Every worker's JSON value, the chief's first. All of them must call it at the same point."""
        return [value]
