import errno
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import types
import weakref

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tfpipe._common import machine
from tfpipe.errors import InputError
from tfpipe.pipeline import Sampler, feed, memory_budget_bytes
from tfpipe.records import DamageError, Feature, Records, write
from tfpipe.records.reading import storage


def ids(batches, limit=None):
    return [batch["id"].tolist() for batch in itertools.islice(batches, limit)]


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, read_spans = [], storage.read_spans

    def counting(paths, spans, out):
        sizes.append(spans[:, 2].sum())
        return read_spans(paths, spans, out)

    monkeypatch.setattr(storage, "read_spans", counting)
    return sizes


@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(
    st.sampled_from([1, 3, 10, 47]),
    st.sampled_from([1, 3, 5]),
    st.sampled_from([None, "gzip"]),
    st.sampled_from([None, "memory"]),
    st.fixed_dictionaries(
        {
            "batch_size": st.integers(1, 9),
            "shuffle": st.booleans(),
            "epochs": st.sampled_from([1, 3, None]),
            "shard": st.sampled_from([(0, 1), (1, 2), (3, 4)]),
            "last_batch": st.sampled_from(["partial", "drop", "pad", "wrap"]),
            "start_batch": st.integers(0, 6),
            "window_mib": st.sampled_from([0.0002, 64]),
        }
    ),
)
def test_feed_and_sampler_agree_whatever_the_files(numbered, count, shards, compression, cache, order):
    assume(order["last_batch"] != "drop" or count // order["shard"][1] >= order["batch_size"])
    expected = list(itertools.islice(Sampler(Records(numbered(count)), **order), 12))
    batches = feed(numbered(count, shards, compression), cache=cache, **order)
    assert ids(batches, 12) == expected
    assert ids(map(batches.__getitem__, range(len(expected)))) == expected
    if order["epochs"]:
        assert len(batches) == len(ids(batches))


@pytest.mark.parametrize(("count", "shards", "workers"), [(10, 1, 2), (30, 3, 2), (3, 1, 4)])
def test_workers_take_equal_steps_and_evaluation_counts_each_record_once(numbered, count, shards, workers):
    feeds = [list(feed(numbered(count, shards), 4, shard=(i, workers), last_batch="pad")) for i in range(workers)]
    assert len(set(map(len, feeds))) == 1
    batches = [batch for batches in feeds for batch in batches]
    assert sorted(np.concatenate([batch["id"][batch["valid"]] for batch in batches])) == list(range(count))
    assert {len(batch["id"]) for batch in batches} == {4}
    assert not any(batch["id"][~batch["valid"]].any() for batch in batches)


def test_a_worker_reads_only_its_share_and_a_resume_only_what_is_left(numbered, bytes_read):
    path = numbered(4000)
    size = Records(path).store.raw_size
    list(feed(path, 10, shuffle=True, shard=(1, 4)))
    assert sum(bytes_read) == pytest.approx(size / 4, rel=0.01)
    bytes_read.clear()
    list(feed(path, 10, shuffle=True, epochs=50, start_batch=49 * 400 + 300))
    assert sum(bytes_read) == pytest.approx(size / 4, rel=0.01)


def test_variable_features_are_padded_with_their_lengths(varied):
    batch = feed(varied, 4, last_batch="pad")[1]
    assert batch["quads"].shape == (4, 2, 4, 2)
    assert batch["quads"][:, :, 0, 0].tolist() == [[4, 0], [5, 5], [0, 0], [0, 0]]
    assert batch["quads/length"].tolist() == [1, 2, 0, 0]
    assert batch["image/length"].tolist() == [[5, 3], [6, 2], [7, 1], [0, 0]]
    assert batch["texts"].tolist() == [[""], ["é\0"], [""], [""]]
    assert batch["valid"].tolist() == [True, True, True, False]


def test_batches_that_are_parsed_together_are_each_padded_alone(varied, comparable):
    batches = feed(varied, 2, shuffle=True)
    assert comparable(batches) == comparable(batches[number] for number in range(4))


def test_a_transform_resumes_exactly_whatever_the_threads_and_budget(numbered, noise, comparable):
    options = {"shuffle": True, "epochs": 3, "transform": noise, "last_batch": "pad"}
    whole = comparable(feed(numbered(10), 4, threads=1, **options))
    assert comparable(feed(numbered(10), 4, threads=5, memory_mib=1e-5, start_batch=4, **options)) == whole[4:]
    noises = np.concatenate([batch["noise"][batch["valid"]] for batch in feed(numbered(10), 4, **options)])
    assert len(set(noises)) == 30


@pytest.mark.parametrize("last_batch", ["partial", "wrap"])
def test_each_pass_over_a_shuffled_feed_goes_on_to_the_next_epochs(numbered, noise, comparable, last_batch):
    order = {"shuffle": True, "seed": 5, "shard": (1, 2), "last_batch": last_batch}
    expected = comparable(feed(numbered(47), 4, epochs=6, transform=noise, **order))
    batches = feed(numbered(47), 4, epochs=2, start_batch=1, transform=noise, **order)
    sampler = Sampler(Records(numbered(47)), 4, epochs=2, start_batch=1, **order)
    iter(batches), iter(sampler)  # An iterator that is never read is no pass.
    for first in (1, 13, 25):
        one_pass = list(batches)
        assert comparable(one_pass) == expected[first : first + 11]
        assert list(sampler) == ids(one_pass)


def test_an_endless_shuffle_starts_differently_each_time_and_an_unshuffled_feed_never(numbered, noise, comparable):
    twins = [feed(numbered(47), 8, shuffle=True, epochs=None) for _ in range(2)]
    starts = [[ids(batches, 1) for _ in range(3)] for batches in twins]
    assert starts[0] == starts[1]
    assert len(set(map(str, starts[0]))) == 3
    validation = feed(numbered(10), 4, transform=noise)
    assert comparable(validation) == comparable(validation)


def test_an_inputs_identity_is_its_records_and_their_order(numbered):
    def identity(count=47, batch_size=4, shuffle=True, **options):
        return feed(numbered(count), batch_size, shuffle=shuffle, **options).input_identity

    assert identity() == identity(epochs=3, start_batch=2, shard=(1, 2), threads=1, cache="memory")
    others = [{"count": 10}, {"batch_size": 5}, {"shuffle": False}, {"seed": 1}, {"last_batch": "drop"}, {}]
    assert len({identity(**options) for options in others}) == len(others)


def test_an_iterator_from_before_a_fork_is_refused_and_a_new_one_works(numbered):
    script = """if True:
        import os, signal, sys
        from tfpipe.errors import InputError
        from tfpipe.pipeline import feed

        batches = feed(sys.argv[1], 1, epochs=50, cache="memory")
        started = iter(batches)
        next(started)
        if not os.fork():
            signal.alarm(10)
            try:
                list(started)
            except InputError as error:
                print("forked" in str(error), len(list(batches)))
            sys.exit()
        print(os.wait()[1], len(list(started)))
    """
    result = subprocess.run([sys.executable, "-c", script, numbered(10)], capture_output=True, text=True, timeout=120)
    assert result.stdout.split() == ["True", "500", "0", "499"]


@pytest.mark.parametrize(("shards", "is_shared"), [(1, False), (8, False), (8, True)])
def test_shuffled_gzip_is_read_where_the_temporary_folder_holds_half_of_it(numbered, monkeypatch, shards, is_shared):
    records = Records(numbered(4000, shards, "gzip"))
    capacity, files = records.store.raw_size // 2, weakref.WeakSet()
    temporary_file, pwrite = tempfile.TemporaryFile, os.pwrite

    def free():
        return capacity - sum(os.fstat(file.fileno()).st_size for file in files if not file.closed)

    def counted_file():
        files.add(file := temporary_file())
        return file

    def limited_write(descriptor, data, offset):
        if len(data) > free():
            raise OSError(errno.ENOSPC, "No space left on device")
        return pwrite(descriptor, data, offset)

    monkeypatch.setattr(tempfile, "TemporaryFile", counted_file)
    monkeypatch.setattr(os, "pwrite", limited_write)
    # On a shared disk, others take the space that was free a moment ago.
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=10**9 if is_shared else free()))
    for order in ({"shuffle": True, "epochs": 2}, {"window_mib": 0.01}):
        assert ids(feed(records, 64, **order)) == ids(feed(numbered(4000), 64, **order))
    assert [records[number]["id"] for number in (3999, 0, 2000)] == [3999, 0, 2000]


def test_a_mix_keeps_its_weights_covers_each_source_and_resumes(numbered, noise, comparable):
    mix = {numbered(10): 3, Records(numbered(9, first=100))[2:]: 1}
    for transform in (None, noise):
        options = {"shuffle": True, "epochs": None, "transform": transform}
        whole = list(itertools.islice(feed(mix, 16, **options), 40))
        drawn = np.concatenate([batch["id"] for batch in whole])
        assert np.mean(drawn < 100) == pytest.approx(0.75, abs=0.06)
        assert sorted(drawn[drawn >= 100][:7]) == list(range(102, 109))
        resumed = feed(mix, 16, start_batch=33, **options)
        assert comparable(itertools.islice(resumed, 7)) == comparable(whole[33:])
        assert comparable([resumed[2]]) == comparable([whole[35]])


def test_a_batch_of_padding_alone_has_a_real_batchs_sizes(numbered):
    class Pictures:
        outputs = {"image": Feature("uint8", (None, None))}  # noqa: RUF012

        def __call__(self, records, keys):
            return {"image": np.ones((len(records), 3, 5), np.uint8)}

    (batch,) = feed(numbered(1), 2, shard=(1, 2), last_batch="pad", transform=Pictures())
    assert (batch["image"].shape, batch["image"].any(), batch["valid"].any()) == ((2, 3, 5), False, False)


@pytest.mark.parametrize(("memory_share", "read_again"), [(2, 0), (2 / 3, 0.5)])
def test_the_memory_cache_keeps_what_the_budget_allows(numbered, bytes_read, memory_share, read_again):
    size = Records(numbered(4000)).store.raw_size
    batches = feed(numbered(4000), 64, shuffle=True, cache="memory", memory_mib=memory_share * size / 2**20)
    expected = ids(feed(numbered(4000), 64, shuffle=True, epochs=2))
    first = ids(batches)
    bytes_read.clear()
    assert first + ids(batches) == expected
    assert sum(bytes_read) / size == pytest.approx(read_again, abs=0.01)


def test_the_disk_cache_is_used_again_but_never_when_stale_or_damaged(tmp_path):
    data, cache = tmp_path / "data", tmp_path / "cache"
    write({"id": np.arange(4)}, data, compression="gzip")
    assert ids(feed(data, 4, cache=cache)) == [[0, 1, 2, 3]]
    (copy,) = cache.iterdir()
    copy.write_bytes(bytes(copy.stat().st_size))
    with pytest.raises(DamageError, match=copy.name):
        ids(feed(data, 4, cache=cache))
    assert ids(feed(data, 4, cache=cache)) == [[0, 1, 2, 3]]
    write({"id": np.arange(4, 8)}, data, compression="gzip", delete=True)
    assert ids(feed(data, 4, cache=cache)) == [[4, 5, 6, 7]]


def test_the_budget_follows_a_4_gib_container_on_a_256_gib_host(tmp_path, monkeypatch):
    (tmp_path / "own").write_text("0::/\n")
    (tmp_path / "memory.max").write_text(f"{4 << 30}\n")
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Host", (), {"total": 256 << 30}))
    assert memory_budget_bytes() == 1 << 30


def test_leaving_a_loop_stops_the_threads(numbered, noise):
    before = set(threading.enumerate())
    for _ in feed(numbered(10), 2, epochs=None, transform=noise):
        started = set(threading.enumerate()) - before
        break
    assert started
    for thread in started:
        thread.join(30)
        assert not thread.is_alive()


def test_a_transform_that_breaks_its_own_description_is_named(numbered, noise):
    noise.outputs = {"id": Feature("int64"), "noise": Feature("float32")}
    with pytest.raises(InputError, match="Noise returned 'noise' as float64"):
        list(feed(numbered(3), 2, transform=noise))


def test_unusable_arguments_are_named(numbered, tmp_path):
    write([{"valid": 1}], tmp_path / "valid")
    for path, options, message in [
        (numbered(3), {"only": ["idd"]}, "no feature 'idd'; its features are id"),
        (numbered(3), {"cache": True}, "cache is True"),
        (numbered(3), {"transform": len}, "needs `outputs`"),
        (Records(numbered(3))[3:], {}, "holds no records"),
        ({numbered(3): 1, numbered(10): 1}, {}, "epochs=None"),
        ({numbered(3): 1, numbered(10): -1}, {"epochs": None}, "weight of"),
        (tmp_path / "valid", {"last_batch": "pad"}, "adds 'valid'"),
    ]:
        with pytest.raises(InputError, match=message):
            feed(path, 2, **options)
