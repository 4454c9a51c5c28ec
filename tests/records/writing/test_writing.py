import contextlib
import os
import shutil

import numpy as np
import pytest

from tfpipe.errors import InputError
from tfpipe.frameworks import tf
from tfpipe.pipeline import feed
from tfpipe.records import Feature, Manifest, Records, Staging, verify, write, write_shard

NUMBER_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 datetime64[ns]"


def random_bits(dtype, shape, seed=0):
    high = 2 if dtype == "bool" else 256
    data = np.random.default_rng(seed).integers(0, high, (*shape, np.dtype(dtype).itemsize), np.uint8)
    return data.view(dtype)[..., 0]


def assert_same(found, expected):
    assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("dtype", NUMBER_TYPES.split())
def test_values_come_back_with_their_dtype_shape_and_bits(tmp_path, dtype):
    examples = [
        {
            "scalar": random_bits(dtype, (), row)[()],
            "fixed": random_bits(dtype, (40, 9), row).T,
            "rows": random_bits(dtype, (row, 2), row),
            "free": random_bits(dtype, (3 - row, row + 1), row),
        }
        for row in range(4)
    ]
    write(examples, tmp_path / "out", shards=2)
    records = Records(tmp_path / "out")
    assert [feature.shape for feature in records.features.values()] == [(), (9, 40), (None, 2), (None, None)]
    batch = feed(records, 4)[0]
    for row, example in enumerate(examples):
        for name, value in example.items():
            assert_same(records[row][name], value)
            assert_same(batch[name][(row, *map(slice, value.shape))], value)


def test_python_values_come_back_equal(tmp_path):
    examples = [
        {"n": -(2**63), "x": 1, "on": True, "text": "", "data": b"\0a\0", "words": [], "boxes": [], "ids": []},
        {
            "n": 7,
            "x": 0.1,
            "on": False,
            "text": "é\0",
            "data": b"",
            "words": ["a", ""],
            "boxes": [[1.5, 2]],
            "ids": [3],
        },
    ]
    write(examples, tmp_path / "out")
    records = Records(tmp_path / "out")
    assert [
        {name: getattr(value, "tolist", lambda v=value: v)() for name, value in r.items()} for r in records
    ] == examples
    kinds = "int64 float64 bool string bytes string[?] float64[?, 2] int64[?]"
    assert " ".join(map(str, records.features.values())) == kinds


def test_whole_arrays_dicts_and_any_order_of_names_give_the_same_shards(tmp_path):
    x, y = random_bits("float32", (2500, 25, 10)), np.arange(2500, dtype=np.int32)
    whole = write({"x": x, "y": y}, tmp_path / "whole", shards=2)
    rows = write(({"y": label, "x": row} for row, label in zip(x, y, strict=True)), tmp_path / "rows", shards=2)
    lists = write({"x": list(x), "y": y}, tmp_path / "lists", shards=2)
    assert whole.shards == rows.shards == lists.shards


def test_a_generator_may_reuse_its_array(tmp_path):
    def examples(row):
        for number in range(1200):
            row[:] = number
            yield {"row": row}

    write(examples(np.zeros(2)), tmp_path / "out")
    assert [record["row"][0] for record in Records(tmp_path / "out")] == list(range(1200))


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_stock_tensorflow_parses_the_shards(tmp_path, compression):
    examples = [
        {"x": np.float32([1.5, row]), "id": -row, "tags": ["a"] * row, "wide": np.float64(0.1)} for row in range(3)
    ]
    manifest = write(examples, tmp_path / "out", compression=compression)
    dataset = tf.data.TFRecordDataset(str(tmp_path / "out" / manifest.shards[0].name), (compression or "").upper())
    lists = {
        "x": tf.io.FixedLenFeature([2], tf.float32),
        "id": tf.io.FixedLenFeature([], tf.int64),
        "tags": tf.io.RaggedFeature(tf.string),
        "wide": tf.io.FixedLenFeature([], tf.string),
    }
    parsed = tf.io.parse_example(list(dataset), lists)
    assert parsed["x"].numpy().tolist() == [[1.5, 0], [1.5, 1], [1.5, 2]]
    assert parsed["id"].numpy().tolist() == [0, -1, -2]
    assert parsed["tags"].to_list() == [[], [b"a"], [b"a", b"a"]]
    assert tf.io.decode_raw(parsed["wide"], tf.float64).numpy().ravel().tolist() == [0.1] * 3


def test_shards_are_balanced_by_count_or_by_size(tmp_path):
    examples = [{"data": bytes(10_000 if row < 20 else 1_000)} for row in range(200)]
    assert [shard.records for shard in write(examples, tmp_path / "count", shards=3).shards] == [67, 67, 66]
    sizes = [shard.size for shard in write(examples, tmp_path / "size", shard_mib=0.1).shards]
    assert len(sizes) == 4
    assert max(sizes) - min(sizes) < 20_000


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"x": np.zeros(2), "n": 1}, "record 1500: 'x' holds float64 values"),
        ({"x": np.zeros((2, 2), np.float32), "n": 1}, r"record 1500: 'x' has shape \(2, 2\)"),
        ({"x": [[1.0], []], "n": 1}, "record 1500: 'x' has rows of different lengths"),
        ({"x": [0.1], "n": 1}, "record 1500: 'x' holds float64 values"),
        ({"x": [], "n": 1.5}, "record 1500: 'n' holds float64 values"),
        ({"x": [], "n": 2**63}, "record 1500: 'n' holds uint64 values"),
        ({"x": [], "n": None}, "record 1500: 'n' holds NoneType"),
        ({"x": [], "n": "1"}, "record 1500: 'n' holds str"),
        ({"x": []}, "record 1500 lacks 'n'"),
        ({"x": [], "n": 1, "m": 2}, "record 1500 has 'm'"),
        ([1, 2], "record 1500 is list"),
    ],
)
def test_a_record_that_does_not_fit_is_named_and_nothing_is_left(tmp_path, odd, message):
    with pytest.raises(InputError, match=message):
        write([*[{"x": np.zeros(2, np.float32), "n": 1}] * 1500, odd], tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_declared_features_accept_only_conversions_that_lose_nothing(tmp_path):
    features = {"x": Feature("float32", (2,))}
    write([{"x": np.array([1, 2])}, {"x": [0.1, 0.2]}], tmp_path / "out", features=features)
    assert_same(Records(tmp_path / "out")[1]["x"], np.float32([0.1, 0.2]))
    for value in (np.array([0.1, 0.2]), [1e300, 0], [1, 2, 3], [2**24 + 1, 0]):
        with pytest.raises(InputError, match="record 0: 'x'"):
            write([{"x": value}], tmp_path / "refused", features=features)


@pytest.mark.parametrize(
    ("examples", "options", "message"),
    [
        ([], {}, "no records"),
        ({"x": 1}, {}, "put one record in a list"),
        ({"x": np.zeros(2), "y": np.zeros(3)}, {}, "differ in length"),
        ([{"x": {"a": 1}}], {}, "record 0: 'x' holds dict"),
        ([{"x": [1, "a"]}], {}, "record 0: 'x' mixes"),
        ([{"x": [[1]], "x/shape": 1}], {}, "where the shape of 'x' is stored"),
        ([{"x": 1}], {"shards": 0}, "shards is 0"),
        ([{"x": 1}], {"compression": "zip"}, "None or 'gzip'"),
        ([{"x": 1}], {"metadata": {"when": object()}}, "JSON"),
    ],
)
def test_unusable_input_is_refused(tmp_path, examples, options, message):
    with pytest.raises(InputError, match=message):
        write(examples, tmp_path / "out", **options)


def test_without_delete_nothing_is_overwritten(thirty):
    before = contents(thirty)
    with pytest.raises(InputError, match="already holds a data set"):
        write([{"id": 1}], thirty)
    assert contents(thirty) == before


def test_delete_replaces_only_listed_files_and_only_once_the_new_ones_are_whole(thirty):
    (thirty / "notes.txt").write_text("mine")
    write([{"other": 1}], thirty / "unrelated")
    before = contents(thirty)
    with pytest.raises(InputError, match="record 1"):
        write([{"id": 1}, {}], thirty, delete=True)
    assert contents(thirty) == before

    write(({"id": record["id"] * 2} for record in Records(thirty)), thirty, delete=True)
    assert Records(thirty)[29] == {"id": 58}
    assert len(Records(thirty / "unrelated")) == 1
    assert {path.name for path in thirty.iterdir()} == {*Manifest.load(thirty).file_names, "notes.txt", "unrelated"}


@pytest.mark.parametrize("name", ["manifest.json", "part-00000-of-00001.tfrecords"])
def test_a_file_that_is_not_ours_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=name):
        write([{"id": 1}], tmp_path, delete=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]


def write_splits(out, counts, **options):
    features = {"id": Feature("int64")}
    with Staging(out, list(counts), **options) as staging:
        for split, count in counts.items():
            shard = write_shard(staging.folder(split), 0, 1, {"id": np.arange(count)}, features)
            staging.finish(features, [shard], split=split)


def test_replacing_splits_leaves_no_stale_one(tmp_path):
    write_splits(tmp_path, {"train": 4, "test": 2})
    write_splits(tmp_path, {"train": 5, "val": 1}, delete=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["train", "val"]
    assert verify(tmp_path).records == 6
    with pytest.raises(InputError, match="holds the data sets train, val"):
        Records(tmp_path)


@pytest.mark.parametrize("linked", ["train", "test"])
def test_delete_never_follows_a_link_to_another_data_set(tmp_path, linked):
    for name in ("out", "other"):
        write_splits(tmp_path / name, {"train": 4, "test": 2})
    shutil.rmtree(tmp_path / "out" / linked)
    (tmp_path / "out" / linked).symlink_to(tmp_path / "other" / linked)
    before = contents(tmp_path / "other")
    with pytest.raises(InputError, match="leads out of") if linked == "train" else contextlib.nullcontext():
        write_splits(tmp_path / "out", {"train": 5}, delete=True)
    assert contents(tmp_path / "other") == before


def test_the_users_own_staging_folders_are_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (".staging", ".new.staging"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "draft.txt").write_text("mine")
    before = contents(tmp_path)
    write([{"id": 1}], ".")
    write([{"id": 1}], "new")
    assert before.items() < contents(tmp_path).items()


@pytest.mark.parametrize("name", ["n" * 250, "~nobody-at-all"], ids=["long", "tilde"])
def test_any_name_that_a_folder_can_have_is_written_and_read(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write([{"id": 1}], name)
    assert list(Records(name)) == [{"id": 1}]


@pytest.mark.parametrize("command", [("repair", "--out"), ("inspect", "--index-dir")])
def test_a_url_to_write_at_never_becomes_a_local_folder(thirty, cli, monkeypatch, command):
    monkeypatch.chdir(thirty.parent)
    result = cli(*command, "ftp://host/saved", thirty)
    assert (result.exit_code, "is a URL" in result.stderr) == (2, True)
    assert list(thirty.parent.iterdir()) == [thirty]


def test_a_swap_that_is_cut_short_is_refused_by_readers_and_cleared_by_the_next_writer(tmp_path, monkeypatch):
    write_splits(tmp_path, {"train": 4, "val": 2})
    rename = os.rename

    def failing_rename(source, target):
        if "val" in str(target):
            raise KeyboardInterrupt
        rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", failing_rename)
        with pytest.raises(KeyboardInterrupt):
            write_splits(tmp_path, {"train": 5, "val": 3}, delete=True)
    with pytest.raises(InputError, match="INCOMPLETE"):
        Records(tmp_path / "train")
    write_splits(tmp_path, {"test": 1})
    assert [path.name for path in tmp_path.iterdir()] == ["test"]


def test_a_second_writer_is_refused(tmp_path):
    def examples():
        with pytest.raises(InputError, match="another job"):
            write([{"id": 2}], tmp_path / "out")
        yield {"id": 1}

    write(examples(), tmp_path / "out")
    assert list(Records(tmp_path / "out")) == [{"id": 1}]


def test_swapped_arguments_are_named(tmp_path):
    with pytest.raises(InputError, match="give the examples first"):
        write(str(tmp_path), [{"x": 1}])
