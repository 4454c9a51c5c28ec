import csv
import gzip
import zlib

import numpy as np
import pytest

from tfpipe.errors import InputError
from tfpipe.frameworks import tf
from tfpipe.pipeline import feed
from tfpipe.records import Feature, Records, write_dali_index

ABC = bytes.fromhex("03 00 00 00 00 00 00 00 b0 99 49 0e 61 62 63 6e 57 f1 21")


def feature(values):
    kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])] if values else None
    return tf.train.Feature(**({kind: {"value": values}} if kind else {}))


def example(**lists):
    return tf.train.Example(features={"feature": {k: feature(v) for k, v in lists.items()}}).SerializeToString()


def plain(record):
    return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in record.items()}


def test_the_known_file_holds_abc(tmp_path, framed):
    (tmp_path / "abc").write_bytes(ABC)
    assert framed(b"abc") == ABC
    assert list(Records(tmp_path / "abc")) == [{"record": b"abc"}]


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress])
def test_compression_is_told_by_content_even_where_a_length_spells_gzips_signature(tmp_path, framed, compress):
    data = framed(bytes(559_903), b"next")
    assert data.startswith(b"\x1f\x8b\x08\x00")
    (tmp_path / "shard").write_bytes(compress(data))
    assert [len(record["record"]) for record in Records(tmp_path)] == [559_903, 4]


def test_gzip_files_joined_end_to_end_are_one_file(tmp_path, framed):
    (tmp_path / "both.gz").write_bytes(gzip.compress(framed(b"a")) + gzip.compress(framed(b"b")))
    assert [record["record"] for record in Records(tmp_path)] == [b"a", b"b"]


def test_a_file_folder_glob_and_list_name_the_same_records_and_nothing_is_written(tmp_path, framed):
    paths = [tmp_path / f"data_{number}.tfrecord" for number in (1, 2, 10)]
    for path, number in zip(paths, (1, 2, 10), strict=True):
        path.write_bytes(framed(example(id=[number])))
    (tmp_path / "labels.csv").write_text("x^ not records\n")
    (tmp_path / "._data_1.tfrecord").write_bytes(b"junk")
    (tmp_path / "empty.tfrecord").touch()
    before = sorted(tmp_path.iterdir())
    for path in (tmp_path, tmp_path / "*", str(tmp_path / "data_*"), paths, f"file://{tmp_path}"):
        assert [record["id"] for record in Records(path)] == [1, 2, 10]
    assert Records(paths[2])[0] == {"id": 10}
    assert sorted(tmp_path.iterdir()) == before


def test_a_gap_in_numbered_files_is_pointed_out(tmp_path, framed, caplog):
    (tmp_path / "train-00001-of-00002").write_bytes(framed(b"a"))
    Records(tmp_path)
    assert "train-00000-of-00002: the file is missing" in caplog.text


@pytest.mark.parametrize("name", ["missing", "*.tfrecord", ""])
def test_finding_nothing_says_what_was_looked_for(tmp_path, name):
    with pytest.raises(InputError, match="TFRecord file"):
        Records(tmp_path / name)


def test_missing_and_variable_features_are_inferred(tmp_path, framed):
    rows = [example(id=[1], pair=[0.5, 1.0], tags=[])] * 9000 + [
        example(id=[-2], pair=[2.0, 3.0], tags=[b"a"], late=[4])
    ]
    (tmp_path / "data").write_bytes(framed(*rows))
    records = Records(tmp_path)
    assert {name: str(value) for name, value in records.features.items()} == {
        "id": "int64",
        "late": "int64[?]",
        "pair": "float32[2]",
        "tags": "bytes[?]",
    }
    assert plain(records[0]) == {"id": 1, "late": [], "pair": [0.5, 1], "tags": []}
    assert plain(feed(records[-2:], 2, only=["late"])[0]) == {"late": [[0], [4]], "late/length": [0, 1]}


def test_given_features_choose_shapes_and_types_and_a_misfit_is_named(tmp_path, framed):
    pixels = np.arange(6, dtype=np.uint16).reshape(2, 3)
    rows = [example(image=[pixels.tobytes()], box=[1.0] * 4, name=["é".encode()], label=[label]) for label in (3, 300)]
    (tmp_path / "data").write_bytes(framed(*rows))
    features = {
        "image": Feature("uint16", (2, 3)),
        "box": Feature("float32", (None, 2)),
        "name": Feature("string"),
        "label": Feature("uint8"),
    }
    records = Records(tmp_path, features=features)
    assert plain(records[0]) == {"image": pixels.tolist(), "box": [[1, 1], [1, 1]], "name": "é", "label": 3}
    for fetch in (lambda: records[1], lambda: list(records), lambda: list(feed(records, 2))):
        with pytest.raises(InputError, match=r"data: record 1 at offset \d+: 'label' holds int64 values"):
            fetch()
    with pytest.raises(InputError, match="'absent' is missing"):
        list(feed(tmp_path, 2, features={"absent": Feature("int64")}))
    assert Records(tmp_path, features="raw")[1] == {"record": rows[1]}


def test_a_feature_of_two_types_is_an_error_unless_it_is_left_out(tmp_path, framed):
    (tmp_path / "data").write_bytes(framed(example(x=[1], id=[0]), example(x=[1.0], id=[1])))
    with pytest.raises(InputError, match="'x' is float32 in some records and int64 in others"):
        Records(tmp_path)
    assert Records(tmp_path, features={"id": Feature("int64")})[1] == {"id": 1}


def test_unpacked_numbers_are_read(tmp_path, framed):
    def field(tag, body):
        return bytes([tag, len(body)]) + body

    integers = field(0x12, field(0x1A, b"\x08\x05\x08\x96\x01")) + field(0x0A, b"i")
    floats = field(0x0A, b"f") + field(0x12, field(0x12, b"\x0d\x00\x00\x80\x3f\x0d\x00\x00\x00\x40"))
    (tmp_path / "data").write_bytes(framed(field(0x0A, field(0x0A, integers) + field(0x0A, floats))))
    assert plain(Records(tmp_path)[0]) == {"f": [1, 2], "i": [5, 150]}


def test_sequence_examples_keep_their_steps(tmp_path, framed):
    def sequence(user, **lists):
        steps = {name: {"feature": list(map(feature, value))} for name, value in lists.items()}
        context = {"feature": {"user": feature([user])}}
        return tf.train.SequenceExample(context=context, feature_lists={"feature_list": steps}).SerializeToString()

    rows = [sequence(1, xy=[[1.0, 2.0]], words=[[b"a", b"b"], [], [b"c"]]), sequence(2, xy=[[3.0, 4.0], [5.0, 6.0]])]
    (tmp_path / "data").write_bytes(framed(*rows))
    first = {"user": 1, "xy": [[1, 2]], "words": [b"a", b"b", b"c"], "words/step_lengths": [2, 0, 1]}
    assert plain(Records(tmp_path)[0]) == first
    batch = plain(feed(tmp_path, 2)[0])
    assert batch["xy"] == [[[1, 2], [0, 0]], [[3, 4], [5, 6]]]
    assert batch["words/step_lengths"] == [[2, 0, 1], [0, 0, 0]]


def test_a_name_in_both_the_context_and_the_lists_keeps_both_values(tmp_path, framed):
    def sequence(context):
        lists = {"feature_list": {"x": {"feature": [feature([1]), feature([2])]}}}
        return tf.train.SequenceExample(context={"feature": context}, feature_lists=lists).SerializeToString()

    (tmp_path / "data").write_bytes(framed(sequence({}), sequence({"x": feature([7])})))
    assert list(map(plain, Records(tmp_path))) == [{"x": x, "x/feature_list": [1, 2]} for x in ([], [7])]
    assert plain(feed(tmp_path, 2, only=["x"])[0]) == {"x": [[0], [7]], "x/length": [0, 1]}
    assert plain(Records(tmp_path, features={"x": Feature("int64")})[1]) == {"x": 7}


@pytest.mark.parametrize("unknown", [b"\x18\x96\x01", b"\x21" + bytes(8), b"\xc2\x3e\x02hi", b"\x2d" + bytes(4)])
def test_an_unknown_field_is_skipped_as_protobuf_skips_it(tmp_path, framed, unknown):
    rows = [unknown + example(id=[1]), example(id=[2]) + unknown]
    assert [tf.train.Example.FromString(row).features.feature["id"].int64_list.value for row in rows] == [[1], [2]]
    (tmp_path / "data").write_bytes(framed(*rows))
    assert list(Records(tmp_path)) == [{"id": 1}, {"id": 2}]
    (tmp_path / "data").write_bytes(framed(rows[1][:-1]))
    assert list(Records(tmp_path)) == [{"record": rows[1][:-1]}]


@pytest.mark.parametrize("is_indexed", [False, True])
def test_files_that_differ_only_far_from_their_start_have_two_fingerprints(tmp_path, framed, is_indexed):
    for name in "ab":
        (tmp_path / name).write_bytes(framed(bytes(100_000), name.encode()))
    if is_indexed:
        write_dali_index(tmp_path)
    assert Records(tmp_path / "a").fingerprint != Records(tmp_path / "b").fingerprint


def test_an_index_never_replaces_a_file_of_the_users(tmp_path, framed):
    (tmp_path / "data").write_bytes(framed(b"a"))
    (tmp_path / "data.idx").write_text("mine")
    with pytest.raises(InputError, match=r"data\.idx"):
        write_dali_index(tmp_path / "data")
    assert (tmp_path / "data.idx").read_text() == "mine"


def test_a_dali_index_is_written_when_asked_and_spares_the_scan(tmp_path, framed):
    rows = [example(id=[number]) for number in (1, 300)]
    (tmp_path / "data.tfrecord").write_bytes(framed(*rows))
    scanned = Records(tmp_path)
    (index,) = write_dali_index(tmp_path)
    first, second = (len(row) + 16 for row in rows)
    assert (index.name, index.read_text()) == ("data.tfrecord.idx", f"0 {first}\n{first} {second}\n")
    indexed = Records(tmp_path)
    assert (list(indexed), indexed.fingerprint) == (list(scanned), scanned.fingerprint)

    (tmp_path / "data.tfrecord").write_bytes(framed(*rows, rows[0]))
    assert len(Records(tmp_path)) == 3


@pytest.mark.parametrize(("name", "count"), [("tfx-gzip", 5091), ("object-detection", 40)])
def test_real_examples_equal_what_protobuf_reads(real_data, name, count):
    records = Records(real_data / "tfrecords" / name)
    assert len(records) == count
    for record, raw in zip(records, Records(real_data / "tfrecords" / name, features="raw"), strict=True):
        lists = tf.train.Example.FromString(raw["record"]).features.feature
        for key, value in record.items():
            kind = lists[key].WhichOneof("kind")
            expected = list(getattr(lists[key], kind).value) if kind else []
            assert (value.tolist() if isinstance(value, np.ndarray) else [value]) == expected


def test_real_files_of_every_other_kind_open(real_data, tmp_path):
    folder = real_data / "tfrecords"
    with (folder / "object-detection" / "test_labels.csv").open() as labels:
        boxes = len(list(csv.DictReader(labels)))
    assert sum(len(record["image/object/bbox/xmin"]) for record in Records(folder / "object-detection")) == boxes
    assert sum(len(batch["f"]) for batch in feed(folder / "tfx-sequence", 512)) == 4500
    plain_files, gzip_files = (list(Records(folder / "not-examples" / name)) for name in ("*.tfrecord", "*.gz"))
    assert plain_files == gzip_files
    assert [list(record) for record in plain_files] == [["record"]] * 8
