import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tfpipe.errors import InputError
from tfpipe.records import Feature, Records, write


def test_indexing_is_that_of_a_list(thirty):
    records = Records(thirty)
    assert (len(records), records[np.int64(10)]["id"], records[-1]["id"]) == (30, 10, 29)
    assert records.features == {"id": Feature("int64"), "text": Feature("string")}
    with pytest.raises(IndexError, match="record 30 is outside"):
        records[30]


def test_a_slice_is_a_range_with_a_fingerprint_of_its_own(thirty):
    records = Records(thirty)
    held_out = pickle.loads(pickle.dumps(records[20:][-3:]))
    assert [record["id"] for record in held_out] == [27, 28, 29]
    assert held_out[0]["id"] == 27
    assert held_out.fingerprint != records.fingerprint
    with pytest.raises(InputError, match="no step"):
        records[::2]


def test_the_fingerprint_follows_content_not_place(tmp_path):
    for name, value in (("a", 1), ("b", 2)):
        write([{"id": value}], tmp_path / name, metadata={"by": name})
    copy = shutil.copytree(tmp_path / "a", tmp_path / "copy")
    assert Records(copy).fingerprint == Records(tmp_path / "a").fingerprint != Records(tmp_path / "b").fingerprint
    assert Records(copy).metadata == {"by": "a"}


def test_some_shards_or_several_data_sets_keep_their_features(thirty, tmp_path):
    assert Records(thirty / "part-00001-*")[0] == {"id": 10, "text": "record 10"}
    for name, shape in (("a", (1, 2)), ("b", (3, 4))):
        write([{"x": np.ones(shape)}], tmp_path / name)
    assert [record["x"].shape for record in Records([tmp_path / "a", tmp_path / "b"])] == [(1, 2), (3, 4)]
    with pytest.raises(InputError, match="need the same features"):
        Records([thirty, tmp_path / "a"])


def test_forked_and_spawned_workers_read_without_tensorflow(tmp_path):
    write({"id": np.arange(20)}, tmp_path / "data", shards=2, compression="gzip")
    script = """if True:
        import multiprocessing, sys
        from tfpipe.pipeline import Sampler, feed
        from tfpipe.records import Records

        records = Records(sys.argv[1])
        records[0]
        fork = multiprocessing.get_context("fork")
        child = fork.Process(target=lambda: sys.exit(int(records[1]["id"] + records[15]["id"])))
        child.start()
        child.join()
        assert child.exitcode == 16
        slots = Sampler(records, 8, last_batch="pad")[2]
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert [record["valid"] for record in pool.map(records.__getitem__, slots)] == [True] * 4 + [False] * 4
            assert pool.apply(feed(records, 8, cache="memory").__getitem__, [2])["id"].tolist() == [16, 17, 18, 19]
        assert len(list(feed(records, 8))) == 3 and "tensorflow" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script, tmp_path / "data"], check=True, timeout=120)


def test_inspect_gives_counts_features_sizes_and_a_record(thirty, cli):
    found = cli("inspect", thirty, "--record", 12, "--json").json
    assert (found["records"], found["shards"]) == (30, 3)
    assert (
        found["size"] == 30 * found["record_bytes"]["mean"] == sum(p.stat().st_size for p in thirty.glob("*.tfrecords"))
    )
    assert found["features"]["text"] == {"dtype": "string", "shape": []}
    assert "'record 12'" in cli("inspect", thirty, "--record", 12).stdout
    assert cli("inspect", thirty.parent, "--json").json["splits"]["thirty"]["records"] == 30
    assert cli("inspect", thirty, "--record", 30).exit_code == 2


def test_inspect_writes_dali_indexes_where_it_is_told(thirty, tmp_path, cli):
    assert cli("inspect", thirty, "--index-dir", tmp_path / "indexes").exit_code == 0
    assert [len(path.read_text().splitlines()) for path in (tmp_path / "indexes").glob("*.idx")] == [10] * 3
    assert not list(thirty.glob("*.idx"))
