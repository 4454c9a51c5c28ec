import multiprocessing
import threading

import numpy as np
import pytest

from tfpipe._common import bucket_client, bucket_lease
from tfpipe._common.bucket_client import AccessError
from tfpipe._common.files import as_path
from tfpipe.errors import InputError
from tfpipe.pipeline import feed
from tfpipe.records import DamageError, Feature, Records, Staging, find_splits, verify, write, write_shard

DENIED = b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n"


def rows(count, first=0):
    return {"id": np.arange(first, first + count), "noise": np.random.default_rng(0).random((count, 250), np.float32)}


def ids(path):
    return [record["id"] for record in Records(path)]


def write_splits(out, **firsts):
    features = {"id": Feature("int64")}
    with Staging(out, list(firsts), delete=True) as staging:
        for split, first in firsts.items():
            shard = write_shard(staging.folder(split), 0, 1, {"id": np.arange(first, first + 2)}, features)
            staging.finish(features, [shard], split=split)


@pytest.fixture(scope="module")
def stored(s3_proxy):
    s3_proxy.network = type(s3_proxy.network)()
    write(rows(600), "s3://tests/stored", shards=3)
    return "s3://tests/stored"


def test_a_data_set_in_a_bucket_has_the_files_and_batches_of_a_local_one(stored, network, tmp_path):
    write(rows(600), tmp_path / "local", shards=3)
    files = {name: as_path(f"{stored}/{name}").read_bytes() for name in bucket_client.objects_below(stored)}
    assert files == {file.name: file.read_bytes() for file in (tmp_path / "local").iterdir()}
    remote, local = (feed(path, 50, shuffle=True) for path in (stored, tmp_path / "local"))
    assert [batch["id"].tolist() for batch in remote] == [batch["id"].tolist() for batch in local]
    mixed = [f"{stored}/*1-of*.tfrecords", tmp_path / "local/part-00002-of-00003.tfrecords"]
    assert ids(mixed) == list(range(200, 600))


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_one_record_is_one_small_request(stored, network, scheme):
    """Google's store is read through the same kind of requests, which the S3 server can answer."""
    records = Records(stored.replace("s3", scheme))
    assert records[0]["id"] == 0
    requests, size = len(network.requests), network.answered_bytes
    assert records[17]["id"] == 17
    assert (len(network.requests) - requests, (network.answered_bytes - size) // 100) == (1, 10)


def test_every_record_arrives_once_though_one_request_in_twenty_fails(stored, network):
    network.fault_every = 20
    batches = feed(stored, 50, shuffle=True, window_mib=0.3)
    assert sorted(np.concatenate([batch["id"] for batch in batches])) == list(range(600))
    assert len(set(network.faults)) == 4


def test_a_shuffled_epoch_fetches_each_byte_once(stored, network):
    records = Records(stored)
    opening = network.answered_bytes
    assert sum(len(batch["id"]) for batch in feed(records, 50, shuffle=True, window_mib=0.55)) == 600
    assert 1 <= (network.answered_bytes - opening) / records.store.raw_size < 1.02


def test_a_forked_worker_reads_though_its_parent_has(stored, network):
    def check():
        assert records[599]["id"] == 599
        assert sum(len(batch["id"]) for batch in feed(records, 300)) == 600

    records = Records(stored)
    worker = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0


def test_damage_in_a_bucket_is_named_and_repaired(bucket, cli):
    write(rows(30), f"{bucket}/data", shards=2)
    first, second = (as_path(f"{bucket}/data/part-0000{number}-of-00002.tfrecords") for number in (0, 1))
    assert verify(f"{bucket}/data").faults == []
    first.write_bytes(first.read_bytes()[:100] + b"damage" + first.read_bytes()[106:])
    with pytest.raises(DamageError, match=f"{first}: record 0 at offset 0"):
        ids(f"{bucket}/data")
    second.unlink()
    with pytest.raises(DamageError, match="missing"):
        Records(f"{bucket}/data")
    assert cli("verify", f"{bucket}/data").exit_code == 1
    assert "never changed" in cli("repair", f"{bucket}/data", "--out", f"{bucket}/data/").stderr
    assert f"are in {bucket}/saved" in cli("repair", f"{bucket}/data", "--out", f"{bucket}/saved").stdout
    assert cli("inspect", f"{bucket}/saved", "--json").json["records"] == 14


def test_other_peoples_compressed_files_are_read_and_cached(bucket, network, tmp_path):
    write(rows(20), tmp_path / "local", compression="gzip")
    as_path(f"{bucket}/theirs").upload(tmp_path / "local/part-00000-of-00001.tfrecords.gz")
    records = Records(bucket)
    for _ in range(2):
        network.requests.clear()
        assert next(iter(feed(records, 20, cache=tmp_path / "cache")))["id"].tolist() == list(range(20))
    assert not network.requests


def test_a_reader_never_gets_records_of_the_data_set_that_replaced_its_own(bucket):
    write(rows(4, 10), bucket)
    records = Records(bucket)
    assert records[0]["id"] == 10
    with pytest.raises(InputError, match="already holds a data set"):
        write(rows(4, 20), bucket)
    write(rows(4, 20), bucket, delete=True)
    with pytest.raises(DamageError, match="changed or removed since it was opened"):
        records[1]


def test_after_each_request_of_a_writer_readers_find_all_old_splits_or_all_new(bucket, monkeypatch):
    """A kill leaves the bucket as it was after some request."""
    write_splits(bucket, train=0, val=2)
    seen, one_at_a_time = [], threading.Lock()

    def observed(request):
        def send(*urls):
            with one_at_a_time:
                request(*urls)
                if not all(".tfpipe-" in url for url in urls if isinstance(url, str)):
                    seen.append({split: ids(folder) for split, folder in find_splits(bucket).items()})

        return send

    for name in ("write", "copy", "delete"):
        monkeypatch.setattr(bucket_client, name, observed(getattr(bucket_client, name)))
    as_path(f"{bucket}/notes.txt").write_bytes(b"mine")
    write_splits(bucket, train=4)
    assert seen == [{"train": [0, 1], "val": [2, 3]}] + [{"train": [4, 5]}] * 11
    assert sorted({name.split("/")[0] for name in bucket_client.objects_below(bucket)}) == ["notes.txt", "train"]


@pytest.mark.parametrize(("last", "left"), [("/INCOMPLETE", [0, 1]), ("train/manifest.json", [4, 5])])
def test_the_next_writer_clears_up_after_one_that_was_cut_off(bucket, network, monkeypatch, last, left):
    def cut_off(line):
        if line.startswith("PUT") and line.endswith(last) and "staging" not in line:
            network.before = lambda _: DENIED
            return DENIED
        return None

    write_splits(bucket, train=0)
    network.before = cut_off
    with pytest.raises(AccessError):
        write_splits(bucket, train=4)
    network.before = lambda _: None
    assert ids(f"{bucket}/train") == left
    monkeypatch.setattr(bucket_lease, "EXPIRY_SECONDS", 0)
    with pytest.raises(InputError, match="already holds a data set"):
        write(rows(1), bucket)
    assert (ids(f"{bucket}/train"), len(bucket_client.objects_below(bucket))) == (left, 3)


def test_a_second_writer_is_refused(bucket, monkeypatch):
    def examples():
        with pytest.raises(InputError, match="being written by another job"):
            write([{"id": 2}], bucket)
        yield {"id": 1}

    monkeypatch.setattr(bucket_lease, "RENEWAL_SECONDS", 0.1)
    write(examples(), bucket)
    assert ids(bucket) == [1]
