import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from tfpipe.errors import InputError
from tfpipe.pipeline import feed, read
from tfpipe.records import DamageError, Feature, Records, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can confine the service to loopback")


@pytest.fixture(scope="module")
def service():
    """A dispatcher and two workers, in another process."""
    command = [sys.executable, "-m", "tfpipe", "data-service", "--port", "0", "--workers", "2", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


def ids(batches):
    return np.concatenate([batch["id"] for batch in batches]).tolist()


def rows(batches, comparable):
    """The order of batches is the service's own."""
    return sorted(comparable(batches), key=lambda batch: str(batch["id"]))


def test_every_socket_is_confined_to_loopback(service):
    assert service["loopback_only"]
    assert len(service["listening"]) >= 3
    assert all("%lo:" in address for address in service["listening"])


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_each_record_arrives_once_an_epoch(service, numbered, compression):
    records = Records(numbered(1003, 7, compression))[2:]
    dataset = read(records, 8, shuffle=True, epochs=2, data_service=service["address"])
    batches = list(dataset)
    assert len(batches) == len(dataset) == 2 * 126
    first, second = ids(batches[:126]), ids(batches[126:])
    assert sorted(first) == sorted(second) == list(range(2, 1003))
    assert first != second
    assert np.abs(np.diff(first)).mean() > 100


@pytest.mark.parametrize("last_batch", ["pad", "wrap"])
def test_the_workers_ops_parse_every_kind_of_feature_as_the_feed_does(service, varied, comparable, last_batch):
    options = {"last_batch": last_batch, "shard": (1, 2)}
    served = read(varied, 3 if last_batch == "pad" else 4, data_service=service["address"], **options)
    assert rows(served, comparable) == rows(feed(varied, 3 if last_batch == "pad" else 4, **options), comparable)


def test_a_transform_gets_the_same_keys_through_the_service(service, numbered, noise):
    def pairs(batches):
        return sorted(
            pair for batch in batches for pair in zip(*map(np.asarray, (batch["id"], batch["noise"])), strict=True)
        )

    options = {"shuffle": True, "epochs": 2, "transform": noise}
    served = read(numbered(47, 3), 4, data_service=service["address"], **options)
    assert pairs(served) == pairs(feed(numbered(47, 3), 4, **options))


def test_a_resume_gives_the_batches_that_are_left(service, numbered):
    dataset = read(
        numbered(1003, 7), 8, epochs=2, last_batch="drop", start_batch=125 + 10, data_service=service["address"]
    )
    assert sorted(ids(dataset)) == list(range(80, 1000))


def test_an_endless_mix_is_mapped_on_the_workers(service, numbered):
    mix = {numbered(47): 3, numbered(10, first=100): 1}
    dataset = read(
        mix, 16, shuffle=True, epochs=None, tf_map=lambda batch: -batch["id"], data_service=service["address"]
    )
    drawn = -np.stack(list(dataset.take(40)))
    assert np.mean(drawn < 100) == pytest.approx(0.75, abs=0.08)
    assert set(drawn.flat) == {*range(47), *range(100, 110)}


def test_damage_on_a_worker_names_the_shard(service, tmp_path):
    write({"id": np.arange(100)}, tmp_path / "données", shards=2)
    shard = tmp_path / "données" / "part-00001-of-00002.tfrecords"
    dataset = read(tmp_path / "données", 4, data_service=service["address"])
    status = shard.stat()
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    os.utime(shard, ns=(status.st_atime_ns, status.st_mtime_ns))  # As when a disk fails.
    with pytest.raises(DamageError, match=f"données/{shard.name}: a data service worker"):
        list(dataset)
    shard.write_bytes(shard.read_bytes()[: status.st_size // 2])
    with pytest.raises(DamageError, match=f"données/{shard.name}"):
        list(dataset)


def test_a_data_set_replaced_under_the_workers_is_an_error(service, tmp_path):
    write({"id": np.arange(50)}, tmp_path / "data")
    dataset = read(tmp_path / "data", 4, data_service=service["address"])
    write({"id": np.arange(50, 100)}, tmp_path / "data", delete=True)
    with pytest.raises(DamageError, match="changed or removed since it was opened"):
        list(dataset)


@pytest.mark.parametrize(
    ("values", "declared"), [([3, 298], Feature("uint8")), ([b"abc", b"defgh"], Feature("uint8", (4,)))]
)
def test_a_value_that_does_not_fit_is_an_error_on_the_workers_too(service, tmp_path, values, declared):
    write({"x": values}, tmp_path / "data")
    with pytest.raises(InputError, match="'x' does not fit uint8"):
        list(read(tmp_path / "data", 2, features={"x": declared}, data_service=service["address"]))


def test_each_pass_through_the_service_goes_on_to_the_next_epoch(service, numbered, noise):
    options = {"shuffle": True, "transform": noise}
    served = read(numbered(10), 4, data_service=service["address"], **options).repeat(2)
    local = feed(numbered(10), 4, epochs=2, **options)
    draws = [sorted(np.concatenate([batch["noise"] for batch in batches])) for batches in (served, local)]
    assert draws[0] == draws[1]


def test_a_wrong_address_or_a_taken_port_is_an_error_at_once(service, numbered, cli):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=r"no tf\.data service answers"):
            read(numbered(3), 1, data_service=f"127.0.0.1:{silent.getsockname()[1]}")
    with pytest.raises(InputError, match="HOST:PORT"):
        read(numbered(3), 1, data_service="5050")
    taken = cli("data-service", "--port", service["address"].rpartition(":")[2])
    assert (taken.exit_code, "cannot be used" in taken.stderr) == (2, True)
