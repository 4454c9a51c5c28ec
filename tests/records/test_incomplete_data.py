"""Files that are gone, or that change while they are read."""

import shutil
import tarfile

import numpy as np
import pytest

from tfpipe.pipeline import feed
from tfpipe.records import DamageError, Records, repair, verify, write
from tfpipe.tasks.generate import DataRequest, generate


def remove(folder, *patterns):
    for pattern in patterns:
        for path in folder.glob(pattern):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize(
    ("lost", "named", "saved"),
    [
        (["val"], "val: the split is missing", 9),
        (["val/*"], "val: the split has lost", 9),
        (["val/manifest.json"], "val/manifest.json: the manifest is missing", 10),
        (["val/manifest.json", "val/*.index"], "val/manifest.json: the manifest is missing", 10),
        (["*/manifest.json"], "test/manifest.json: the manifest is missing", 10),
    ],
)
def test_verify_names_a_split_that_is_gone_or_has_lost_its_manifest(tmp_path, cli, lost, named, saved):
    generate(DataRequest(dataset="numpy", count=10), tmp_path / "data")
    assert cli("verify", tmp_path / "data").exit_code == 0
    remove(tmp_path / "data", *lost)
    result = cli("verify", tmp_path / "data")
    assert (result.exit_code, named in result.stdout) == (1, True)
    assert repair(tmp_path / "data", tmp_path / "saved").records == saved
    assert not verify(tmp_path / "saved").faults


def test_verify_names_the_lost_manifest_of_a_lone_data_set(thirty):
    remove(thirty, "manifest.json")
    assert [fault.shard for fault in verify(thirty).faults] == [str(thirty / "manifest.json")]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("problem", ["missing", "empty"])
def test_verify_names_the_member_of_a_series_that_is_missing_or_empty(tmp_path, framed, first, problem):
    paths = [tmp_path / f"train-{number:05}-of-00004" for number in range(first, first + 4)]
    for path in paths:
        path.write_bytes(framed(b"a"))
    assert not verify(tmp_path).faults + verify(paths[:2]).faults
    paths[2].unlink() if problem == "missing" else paths[2].write_bytes(b"")
    for given in (tmp_path, tmp_path / "train-*", list(tmp_path.iterdir())):
        assert list(map(str, verify(given).faults)) == [f"{paths[2]}: the file is {problem}"]
    assert not verify(paths[0]).faults


@pytest.mark.parametrize(
    ("name", "sizes", "start"),
    [("other.bin", (9, 9), b"\xff" * 12), ("other.bin", (200_000, 9), b"\xff"), ("data_2", (9,), b"\xff" * 12)],
)
def test_a_file_whose_first_header_is_damaged_is_not_passed_over(tmp_path, framed, name, sizes, start):
    (tmp_path / "data_1").write_bytes(framed(b"a"))
    with tarfile.open(tmp_path / "download.tar", "w") as archive:
        archive.add(tmp_path / "data_1", "data_1")
    (tmp_path / name).write_bytes(start + framed(*map(bytes, sizes))[len(start) :])
    assert [(fault.shard, fault.record) for fault in verify(tmp_path).faults] == [(str(tmp_path / name), 0)]
    with pytest.raises(DamageError, match=name):
        Records(tmp_path)


@pytest.mark.parametrize("new", [{"shards": 20}, {"shards": 3}], ids=["same-names", "other-names"])
@pytest.mark.parametrize("cache", [None, "memory"])
def test_a_data_set_replaced_during_a_read_is_never_mixed_with_the_old_one(tmp_path, new, cache):
    write({"version": np.full(400, 1)}, tmp_path / "data", shards=20)
    batches = iter(feed(tmp_path / "data", 1, epochs=50, cache=cache, memory_mib=0.001))
    seen = {next(batches)["version"][0]}
    write({"version": np.full(400, 2)}, tmp_path / "data", delete=True, **new)
    with pytest.raises(DamageError, match="changed or removed since it was opened"):
        seen.update(batch["version"][0] for batch in batches)
    assert seen == {1}


def test_random_access_notices_a_file_that_was_rewritten(tmp_path, framed):
    (tmp_path / "data").write_bytes(framed(b"old"))
    records = Records(tmp_path)
    assert records[0] == {"record": b"old"}
    (tmp_path / "data").write_bytes(framed(b"new", b"more"))
    with pytest.raises(DamageError, match="changed or removed since it was opened"):
        records[0]


def test_a_gzip_data_set_that_is_replaced_gives_the_copies_it_has_and_no_others(tmp_path):
    write({"id": np.arange(4)}, tmp_path, shards=2, compression="gzip")
    records = Records(tmp_path)
    assert records[0] == {"id": 0}
    write({"id": np.arange(4, 8)}, tmp_path, shards=2, compression="gzip", delete=True)
    assert records[1] == {"id": 1}
    with pytest.raises(DamageError, match="changed or removed since it was opened"):
        records[2]
