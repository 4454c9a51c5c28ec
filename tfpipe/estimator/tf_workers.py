"""Several devices or machines, through `tf.distribute`."""

import contextlib
import functools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfpipe.errors import InputError
from tfpipe.estimator.roll_call import wait_for_workers
from tfpipe.estimator.specs import RunConfig
from tfpipe.estimator.workers import TrainingError, Workers, own_shard, read_cluster
from tfpipe.frameworks import tf

# A process must make each strategy once: a second one numbers its collective ops as the first did, and finds the
# worker's port taken. So the first Estimator's timeout holds for all.
_JOINED: list["Strategy"] = []


def connect(config: RunConfig) -> Workers:
    strategy = config.train_distribute
    if strategy is None and own_shard()[1] > 1:
        if not _JOINED:
            _JOINED.append(Strategy(_join_cluster(config.worker_timeout_secs), config.worker_timeout_secs))
        return _JOINED[0]
    if strategy is None and len(tf.config.list_logical_devices("GPU")) > 1:
        strategy = _mirror_gpus()
    return Workers() if strategy is None else Strategy(strategy, config.worker_timeout_secs)


@functools.cache
def _mirror_gpus() -> Any:
    return tf.distribute.MirroredStrategy()


def _join_cluster(timeout_secs: float) -> Any:
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=timeout_secs)
    wait_for_workers(*read_cluster(), timeout_secs)
    try:
        return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    except (RuntimeError, tf.errors.OpError) as error:
        raise InputError(
            f"could not join the cluster in TF_CONFIG ({error}). Its port must be free, and the Estimator made "
            "before any other use of TensorFlow."
        ) from error


class Strategy(Workers):
    def __init__(self, strategy: Any, timeout_secs: float) -> None:
        self.strategy, self._timeout_secs = strategy, timeout_secs
        self.shard = own_shard()
        self.local_replicas = len(strategy.extended.worker_devices)
        if strategy.num_replicas_in_sync != self.local_replicas * self.shard[1]:
            raise InputError(
                f"train_distribute has {strategy.num_replicas_in_sync} replicas, but TF_CONFIG lists {self.shard[1]} "
                f"workers and this one has {self.local_replicas} devices. Leave train_distribute out."
            )
        self._gather_bytes = tf.function(self._all_gather, [tf.TensorSpec([None], tf.int32)], autograph=False)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        with self.watched(), self.strategy.scope():
            yield

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Around everything that waits for other workers."""
        errors = tf.errors
        try:
            yield
        except (errors.UnavailableError, errors.DeadlineExceededError, errors.AbortedError) as error:
            raise TrainingError(
                f"worker {self.shard[0]} lost another worker, which died or did not answer in {self._timeout_secs:g} s "
                f"({type(error).__name__}). Start all workers again to resume from the last checkpoint."
            ) from error

    def gather(self, value: Any) -> list[Any]:
        if self.shard[1] == 1:
            return [value]
        line = np.frombuffer(f"{json.dumps(value)}\n".encode(), np.uint8).astype(np.int32)
        with self.watched():
            lines = self._gather_bytes(line).numpy().astype(np.uint8).tobytes().splitlines()
        return [json.loads(line) for line in lines[:: self.local_replicas]]

    def _all_gather(self, line: Any) -> Any:
        return self.strategy.gather(self.strategy.run(tf.identity, (line,)), axis=0)
