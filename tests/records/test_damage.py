import contextlib
import gzip
import json
import random
import struct
import tracemalloc

import google_crc32c
import numpy as np
import pytest

from tfpipe.errors import InputError
from tfpipe.pipeline import feed
from tfpipe.records import DamageError, Records, repair, verify, write
from tfpipe.records.codec import framing

ABC = bytes.fromhex("03 00 00 00 00 00 00 00 b0 99 49 0e 61 62 63 6e 57 f1 21")
SECOND = "part-00001-of-00003.tfrecords"


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x40
    path.write_bytes(data)


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        data[start : start + rng.choice([0, 1, 1, 1, 9, 500])] = rng.randbytes(rng.choice([0, 1, 1, 1, 9]))
    return bytes(data)


def ids(path):
    return [record["id"] for record in Records(path)]


def test_the_portable_checksum_equals_the_reference():
    word = random.Random(0).randbytes(8)
    assert framing._add_word_by_table(0xFFFFFFFF, struct.unpack("<q", word)[0]) ^ 0xFFFFFFFF == google_crc32c.value(
        word
    )


@pytest.mark.parametrize("damaged", [ABC[:14], ABC[:5], ABC.replace(b"\x62", b"\x63")])
def test_damage_gives_shard_record_and_offset_and_repair_saves_the_rest(tmp_path, cli, damaged):
    shard = tmp_path / "bad.tfrecord"
    shard.write_bytes(ABC + damaged)
    with pytest.raises(DamageError, match=r"bad\.tfrecord: record 1 at offset 19"):
        Records(shard)
    checked = cli("verify", shard, "--json")
    (fault,) = checked.json["faults"]
    assert (checked.exit_code, fault["shard"], fault["record"], fault["offset"]) == (1, str(shard), 1, 19)

    repaired = cli("repair", shard, "--out", tmp_path / "saved", "--json")
    assert (repaired.exit_code, repaired.json["records"]) == (0, 1)
    assert list(Records(tmp_path / "saved")) == [{"record": b"abc"}]
    assert shard.read_bytes() == ABC + damaged
    assert cli("verify", tmp_path / "saved").exit_code == 0


def test_a_shard_cut_between_two_records_is_caught_from_the_manifest(thirty):
    data = (thirty / SECOND).read_bytes()
    (thirty / SECOND).write_bytes(data[: len(data) // 10 * 7])
    with pytest.raises(DamageError, match=f"{SECOND}: record 7 at offset {len(data) // 10 * 7}"):
        Records(thirty)
    found = verify(thirty)
    assert (found.records, [fault.record for fault in found.faults]) == (27, [7])


def test_a_missing_shard_is_caught_from_the_manifest(thirty, tmp_path):
    (thirty / SECOND).unlink()
    with pytest.raises(DamageError, match=f"{SECOND}: the file is missing"):
        Records(thirty)
    assert len(repair(thirty, tmp_path / "saved").faults) == 1
    assert ids(tmp_path / "saved") == [*range(10), *range(20, 30)]


def test_a_shard_that_shrinks_after_opening_is_not_a_shorter_epoch(thirty):
    records, data = Records(thirty), (thirty / SECOND).read_bytes()
    (thirty / SECOND).write_bytes(data[: len(data) // 2])
    for fetch in (lambda: list(feed(records, 4)), lambda: records[15]):
        with pytest.raises(DamageError, match=f"{SECOND}: record 5 .* ends inside"):
            fetch()


def test_a_flip_of_any_byte_costs_exactly_its_record(thirty, tmp_path):
    size = (thirty / SECOND).stat().st_size // 10
    for offset in range(3 * size, 4 * size):
        flip(thirty / SECOND, offset)
        with pytest.raises(DamageError, match=f"{SECOND}: record 3 at offset {3 * size}"):
            Records(thirty)[13]
        found = verify(thirty)
        assert (found.records, [(fault.record, fault.offset) for fault in found.faults]) == (29, [(3, 3 * size)])
        flip(thirty / SECOND, offset)


def test_a_sound_shard_from_elsewhere_fails_the_manifest(thirty):
    (thirty / SECOND).write_bytes((thirty / "part-00000-of-00003.tfrecords").read_bytes())
    assert ["not the file" in fault.problem for fault in verify(thirty).faults] == [True]


@pytest.mark.parametrize("index", [b"", bytes(88), None])
def test_a_lost_index_is_reported_and_read_around(thirty, index, caplog):
    path = thirty / "part-00001-of-00003.index"
    path.unlink() if index is None else path.write_bytes(index)
    assert ids(thirty) == list(range(30))
    assert "scanned instead" in caplog.text
    assert [fault.shard for fault in verify(thirty).faults] == [str(path)]


def test_repair_finds_its_way_past_lost_added_and_zeroed_bytes(tmp_path, framed):
    payloads = [bytes([number]) * 300_000 for number in range(12)]
    frames = [framed(payload) for payload in payloads]
    frames[0] = bytes(len(frames[0]))
    frames[3] = frames[3][:100] + frames[3][5000:]
    frames[6] = b"junk" * 400_000 + frames[6]
    frames[9] = frames[9][4:]
    (tmp_path / "bad").write_bytes(b"".join(frames))
    assert len(repair(tmp_path / "bad", tmp_path / "saved").faults) == 4
    assert [record["record"][0] for record in Records(tmp_path / "saved")] == [1, 2, 4, 5, 6, 7, 8, 10, 11]


def test_records_stored_inside_a_damaged_record_are_not_saved_as_the_files_own(tmp_path, framed):
    (tmp_path / "bad").write_bytes(framed(b"x" + framed(b"inner"), b"outer"))
    flip(tmp_path / "bad", 12)
    repair(tmp_path / "bad", tmp_path / "saved")
    assert list(Records(tmp_path / "saved")) == [{"record": b"outer"}]


@pytest.mark.parametrize(("lost", "saved"), [(8, 200), (1500, 150)])
def test_a_gzip_file_that_is_cut_short_is_caught_and_its_start_saved(tmp_path, framed, lost, saved):
    rng = random.Random(0)
    (tmp_path / "bad").write_bytes(gzip.compress(framed(*(rng.randbytes(30) for _ in range(200))))[:-lost])
    with pytest.raises(DamageError, match="gzip stream is cut short"):
        Records(tmp_path / "bad")
    assert saved <= repair(tmp_path / "bad", tmp_path / "saved").records <= 200


def test_damage_in_our_gzip_shard_names_it(tmp_path):
    write({"id": np.arange(500)}, tmp_path / "data", compression="gzip")
    flip(tmp_path / "data" / "part-00000-of-00001.tfrecords.gz", -6)
    with pytest.raises(DamageError, match=r"tfrecords\.gz: the gzip stream is damaged"):
        ids(tmp_path / "data")
    assert repair(tmp_path / "data", tmp_path / "saved").records == 500


def test_a_damaged_manifest_is_a_fault_and_the_records_can_be_saved(thirty, tmp_path, cli):
    (thirty / "manifest.json").write_text((thirty / "manifest.json").read_text()[:200])
    with pytest.raises(DamageError, match="manifest is damaged"):
        Records(thirty)
    assert cli("verify", thirty).exit_code == 1
    repair(thirty, tmp_path / "saved")
    assert ids(tmp_path / "saved") == list(range(30))


def test_a_newer_format_asks_for_an_upgrade(thirty):
    manifest = json.loads((thirty / "manifest.json").read_text())
    (thirty / "manifest.json").write_text(json.dumps({**manifest, "version": 2}))
    with pytest.raises(InputError, match="upgrade"):
        Records(thirty)


def test_repair_never_writes_among_the_originals(tmp_path, cli):
    (tmp_path / "data").write_bytes(ABC)
    assert cli("repair", tmp_path, "--out", tmp_path).exit_code == 2
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


@pytest.fixture
def little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 << 20


@pytest.mark.parametrize("length", [2**31 - 1, 2**40, 2**64 - 1])
def test_a_huge_length_with_a_right_checksum_allocates_nothing(tmp_path, framed, little_memory, length):
    stated = struct.pack("<Q", length)
    (tmp_path / "data").write_bytes(ABC + stated + framed(stated)[-4:] + b"tail")
    with pytest.raises(DamageError, match="record 1 at offset 19"):
        Records(tmp_path / "data")


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_fuzzed_files_yield_only_records_that_were_written(tmp_path, framed, little_memory, compress):
    rng = random.Random(0)
    payloads = [rng.randbytes(size) for size in (0, 1, 7, 40, 300, 12)]
    for _ in range(150):
        (tmp_path / "data").write_bytes(mutated(compress(framed(*payloads)), rng))
        found = verify(tmp_path / "data")
        if found.faults:
            with pytest.raises(DamageError):
                Records(tmp_path / "data")
        else:
            assert {record["record"] for record in Records(tmp_path / "data", features="raw")} <= set(payloads)


def test_fuzzed_examples_are_read_or_refused(tmp_path, framed):
    example = {"i": [1, -2], "f": np.ones((2, 2), np.float32), "s": ["ab", "c"], "d": np.ones((1, 2)), "n": 3}
    features = write([example, {**example, "d": np.ones((2, 1))}], tmp_path / "sound").features
    payload, rng = Records(tmp_path / "sound", features="raw")[0]["record"], random.Random(0)
    (tmp_path / "data").write_bytes(framed(*(mutated(payload, rng) for _ in range(2000))))
    records, refused = Records(tmp_path / "data", features=features), 0
    batches = feed(records, 1)
    for number in range(len(records)):
        try:
            assert records[number]["f"].tobytes() == batches[number]["f"].tobytes()
        except InputError:
            refused += 1
    assert 1000 < refused < 2000


def test_fuzzed_manifests_are_read_or_refused(thirty, little_memory):
    text, rng = (thirty / "manifest.json").read_bytes(), random.Random(0)
    documents = [mutated(text, rng) for _ in range(150)] + [b"[" * 100_000, b"[]", b""]
    for value in (None, -1, 10**12, 10**30, 1.5, True, "../x", "\ud800", [], [10**12], {}, {"a": None}):
        for holder in (lambda d: d, lambda d: d["shards"][1], lambda d: d["features"], lambda d: d["features"]["id"]):
            for key in holder(json.loads(text)):
                document = json.loads(text)
                holder(document)[key] = value
                documents.append(json.dumps(document).encode())
    opened = 0
    for document in documents:
        (thirty / "manifest.json").write_bytes(document)
        with contextlib.suppress(InputError):
            assert len(list(Records(thirty))) == 30
            opened += 1
    assert 0 < opened < len(documents) // 3
