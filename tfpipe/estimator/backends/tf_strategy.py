"""Several devices or machines, through `tf.distribute`."""

import contextlib
import functools
import json
import socket
import time
from collections.abc import Iterator

import numpy as np

from tfpipe.errors import InputError
from tfpipe.estimator.config import RunConfig
from tfpipe.estimator.workers import TrainingError, Workers, own_shard, read_cluster
from tfpipe.frameworks import tf

# A process must make each strategy once: a second one numbers its collective ops as the first did, and finds the
# worker's port taken. So the first Estimator's timeout holds for all.
_JOINED: list["Strategy"] = []

_ALL_HERE = b"all here"
_RETRY_SECS = 0.2
_GREETING_SECS = 5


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
def _mirror_gpus() -> tf.distribute.Strategy:
    return tf.distribute.MirroredStrategy()


def _join_cluster(timeout_secs: float) -> tf.distribute.Strategy:
    # Left to choose, TensorFlow sends gradients between machines through gRPC, even from GPUs.
    kinds = tf.distribute.experimental.CommunicationImplementation
    kind = kinds.NCCL if tf.config.get_visible_devices("GPU") else kinds.AUTO
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=timeout_secs, implementation=kind)
    wait_for_workers(*read_cluster(), timeout_secs)
    try:
        return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    except (RuntimeError, tf.errors.OpError) as error:
        raise InputError(
            f"could not join the cluster in TF_CONFIG ({error}). Its port must be free, and the Estimator made "
            "before any other use of TensorFlow."
        ) from error


class Strategy(Workers):
    def __init__(self, strategy: tf.distribute.Strategy, timeout_secs: float) -> None:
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

    def gather[JsonValue](self, value: JsonValue) -> list[JsonValue]:
        if self.shard[1] == 1:
            return [value]
        line = np.frombuffer(f"{json.dumps(value)}\n".encode(), np.uint8).astype(np.int32)
        with self.watched():
            lines = self._gather_bytes(line).numpy().astype(np.uint8).tobytes().splitlines()
        return [json.loads(line) for line in lines[:: self.local_replicas]]

    def _all_gather(self, line: tf.Tensor) -> tf.Tensor:
        return self.strategy.gather(self.strategy.run(tf.identity, (line,)), axis=0)


def wait_for_workers(addresses: list[str], own: int, timeout_secs: float) -> None:
    """TensorFlow's own wait for the workers to start has no end, and ignores Ctrl-C and SIGTERM.

    So the chief first counts the others in on its own port, which it then leaves to TensorFlow.
    """
    host, _, port = addresses[0].rpartition(":")
    deadline = time.monotonic() + timeout_secs
    if own == 0:
        missing = [addresses[number] for number in _count_in(int(port), len(addresses), deadline)]
    else:
        missing = [] if _report(host.strip("[]"), int(port), own, deadline) else ["the chief to count all workers in"]
    if missing:
        raise TrainingError(
            f"worker {own} waited {timeout_secs:g} s for {', '.join(missing)}. "
            "Start every task in TF_CONFIG, and check that each can reach the others."
        )


def _count_in(port: int, count: int, deadline: float) -> list[int]:
    """-> the workers that did not come."""
    missing = {str(number).encode(): number for number in range(1, count)}
    present = []
    with contextlib.ExitStack() as connections:
        with _listen(port) as server:
            while missing and (seconds_left := deadline - time.monotonic()) > 0:
                server.settimeout(seconds_left)
                with contextlib.suppress(OSError):
                    connection = connections.enter_context(server.accept()[0])
                    connection.settimeout(_GREETING_SECS)
                    missing.pop(connection.recv(16), None)
                    present.append(connection)
        if not missing:
            for connection in present:
                with contextlib.suppress(OSError):
                    connection.sendall(_ALL_HERE)
    return list(missing.values())


def _listen(port: int) -> socket.socket:
    both = socket.has_dualstack_ipv6()
    try:
        return socket.create_server(("", port), family=socket.AF_INET6 if both else socket.AF_INET, dualstack_ipv6=both)
    except OSError as error:
        raise InputError(
            f"TF_CONFIG gives the chief port {port}: {error.strerror}. Free it, or name another."
        ) from None


def _report(host: str, port: int, own: int, deadline: float) -> bool:
    while (seconds_left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(OSError), socket.create_connection((host, port), seconds_left) as connection:
            connection.sendall(str(own).encode())
            if connection.recv(len(_ALL_HERE)) == _ALL_HERE:
                return True
        time.sleep(_RETRY_SECS)
    return False
