import collections
import gc
import importlib
import inspect
import itertools
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from tfpipe._common.files import as_path
from tfpipe.errors import InputError
from tfpipe.frameworks import keras, tf
from tfpipe.pipeline import Sampler, feed, original_errors, read
from tfpipe.plan import Order
from tfpipe.records import DamageError, Feature, Records, write
from tfpipe.records.reading.store import Store


@pytest.mark.parametrize("last_batch", ["partial", "drop", "pad", "wrap"])
def test_read_gives_the_feeds_batches_and_knows_how_many(numbered, varied, comparable, last_batch):
    options = {"shuffle": True, "seed": 3, "epochs": 2, "shard": (1, 2), "start_batch": 1, "last_batch": last_batch}
    for path in (numbered(47, 3), varied):
        dataset, expected = read(path, 2, **options), comparable(feed(path, 2, **options))
        assert comparable(dataset) == expected
        assert dataset.cardinality() == len(expected)
        assert dataset.element_spec["id"].shape.as_list() == [None if last_batch == "partial" else 2]


def test_the_readers_signatures_show_every_argument_with_one_default():
    order, sampler, numpy, tensorflow = (
        {name: parameter.default for name, parameter in inspect.signature(reader).parameters.items()}
        for reader in (Order, Sampler, feed, read)
    )
    assert order.items() <= sampler.items()
    assert order.items() <= numpy.items() <= tensorflow.items()


def test_a_tensorflow_that_lacks_a_private_name_is_refused_on_import(monkeypatch):
    iterators = importlib.import_module("tensorflow.python.data.ops.multi_device_iterator_ops")
    monkeypatch.setattr(iterators.OwnedMultiDeviceIterator, "__init__", lambda self: None)
    monkeypatch.delitem(sys.modules, "tfpipe.pipeline.tf.tensorflow_internals", raising=False)
    with pytest.raises(ImportError, match="_multi_device_iterator_resource"):
        importlib.import_module("tfpipe.pipeline.tf.tensorflow_internals")


def test_a_tf_function_steps_through_an_iterator_that_it_has_captured(numbered):
    iterator = iter(read(numbered(5), 2))
    step = tf.function(lambda: (iterator.get_next()["id"], next(iterator)["id"]))
    assert np.concatenate([*step(), next(iterator)["id"]]).tolist() == [0, 1, 2, 3, 4]


def test_workers_with_nothing_to_read_still_step_through_variable_features(varied, comparable):
    options = {"shard": (7, 8), "last_batch": "pad"}
    assert comparable(read(varied, 2, **options)) == comparable(feed(varied, 2, **options))


def test_an_endless_data_set_fills_batches_across_epochs_and_starts_anew_each_time(numbered):
    dataset = read(numbered(3), 14, epochs=None, tf_map=lambda batch: batch["id"] * 2)
    assert dataset.cardinality() == tf.data.INFINITE_CARDINALITY
    for _ in range(2):
        assert np.concatenate(list(dataset.take(3))).tolist() == [0, 2, 4] * 14


def test_repeat_gives_a_new_order_and_new_draws_each_pass(numbered, noise, comparable):
    options = {"shuffle": True, "seed": 2, "transform": noise}
    expected = comparable(feed(numbered(10), 4, epochs=3, **options))
    assert comparable(read(numbered(10), 4, **options).repeat(3)) == expected


def test_fit_sees_a_new_order_each_epoch(numbered):
    class Echo(keras.Model):
        def train_step(self, batch):
            return {"first": batch["id"][0]}

    model = Echo()
    model.compile()
    history = model.fit(read(numbered(47), 47, shuffle=True), epochs=5, shuffle=False, verbose=0).history
    assert history["first"] == [batch["id"][0] for batch in feed(numbered(47), 47, shuffle=True, epochs=5)]


def test_a_data_set_keeps_its_identity_unless_a_step_chooses_other_batches(numbered):
    dataset = read(numbered(10), 2)
    assert dataset.map(lambda batch: batch["id"]).repeat().input_identity == feed(numbered(10), 2).input_identity
    assert len({part.input_identity for part in (dataset, dataset.take(2), dataset.skip(2), dataset.skip(3))}) == 4


def test_damage_reaches_a_plain_loop_as_our_error_naming_the_shard(tmp_path):
    write({"id": np.arange(100)}, tmp_path / "data", shards=2)
    shard = tmp_path / "data" / "part-00001-of-00002.tfrecords"
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    dataset = read(tmp_path / "data", 8)
    for batches in (dataset, dataset.map(lambda batch: batch["id"]).prefetch(1), dataset.as_numpy_iterator()):
        with pytest.raises(DamageError, match=f"{shard.name}: record 49 at offset"):
            list(batches)


def test_a_transforms_error_keeps_its_type_also_inside_tf_function(numbered, noise):
    class Refusing(type(noise)):
        def __call__(self, records, keys):
            raise InputError("img_7.jpg is not a picture")

    dataset = read(numbered(3), 2, transform=Refusing())
    with pytest.raises(InputError, match=r"^img_7\.jpg is not a picture$"):
        list(dataset)
    step = tf.function(lambda iterator: iterator.get_next())
    with pytest.raises(InputError, match=r"^img_7\.jpg is not a picture$"), original_errors():
        step(iter(dataset))


_BUSY_READER = """if True:
    import sys, cv2, numpy as np, tfpipe
    from tfpipe.frameworks import tf
    from tfpipe.pipeline import feed
    from tfpipe.records import Feature

    class Warp:
        outputs = {"image": Feature("uint8", (512, 512, 3))}
        def __call__(self, records, keys):
            photo = np.zeros((720, 1280, 3), np.uint8)
            return {"image": np.stack([cv2.warpAffine(photo, np.eye(2, 3), (512, 512)) for _ in records])}

    dataset = tfpipe.read(sys.argv[1], 4, epochs=None, transform=Warp())
    iterators = [
        iter(feed(sys.argv[1], 4, epochs=None, transform=Warp())),
        iter(tf.data.Dataset.zip(dataset, tf.data.Dataset.counter()).prefetch(500)),
        iter(dataset.prefetch(500)),
    ]
    for iterator in iterators:
        next(iterator)
    print("reading", flush=True)
    if sys.argv[2] == "error":
        raise KeyError("the caller's own")
    while sys.argv[2] == "interrupt":
        next(iterators[-1])
"""


@pytest.mark.parametrize(
    ("ending", "status", "last_words"),
    [
        ("normal", 0, ""),
        ("error", 1, 'KeyError: "the caller\'s own"'),
        ("interrupt", -signal.SIGINT, "KeyboardInterrupt"),
    ],
)
def test_the_process_exits_cleanly_while_opencv_is_prefetching(numbered, ending, status, last_words):
    command = [sys.executable, "-c", _BUSY_READER, numbered(47), ending]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline() == "reading\n"
            if ending == "interrupt":
                process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, errors.strip().rpartition("\n")[2]) == (status, last_words)


def test_many_short_texts_come_back_as_written(tmp_path):
    rng = np.random.default_rng(0)
    columns = {"raw": [rng.bytes(size) + b"\0" * (size % 2) for size in rng.integers(9, size=500)]}
    columns["text"] = ["é" * len(raw) for raw in columns["raw"]]
    write(columns, tmp_path / "data")
    (batch,) = feed(tmp_path / "data", 500)
    assert {name: values.tolist() for name, values in batch.items()} == columns
    assert [raw for batch in read(tmp_path / "data", 50) for raw in batch["raw"].numpy()] == columns["raw"]


@pytest.mark.parametrize(
    "arrange",
    [
        lambda ids: {"b": ids, "c": ids * 2, "a": ids * 3},
        lambda ids: (ids, ids * 2),
        lambda ids: (ids, {"twice": ids * 2}),
        lambda ids: collections.namedtuple("Pair", "x y")(ids, ids * 2),
        lambda ids: (tf.ragged.range(ids), ids),
    ],
)
def test_batches_have_the_structure_that_tensorflows_own_iterator_gives(numbered, arrange):
    dataset = read(numbered(5), 2, tf_map=lambda batch: arrange(batch["id"]))
    assert repr(list(dataset)) == repr(list(tf.data.Dataset.prefetch(dataset, 1)))


def ids(batches):
    return [np.asarray(batch["id"]).tolist() for batch in batches]


def op_names(dataset):
    graph = tf.compat.v1.GraphDef.FromString(dataset._as_serialized_graph().numpy())
    return {node.op for nodes in (graph.node, *(f.node_def for f in graph.library.function)) for node in nodes}


def test_records_are_read_and_parsed_by_tensorflow_with_autotuning_left_alone(numbered, monkeypatch):
    monkeypatch.delattr(Store, "read")
    dataset = read(numbered(47, 3), 4, shuffle=True)
    gc.collect()  # The functions that the graph calls must outlive their tracing.
    assert sorted(np.concatenate(ids(dataset))) == list(range(47))
    assert {"ParallelInterleaveDatasetV4", "TFRecordDatasetV2", "ParseExampleV2"} <= op_names(dataset)
    assert "GeneratorDataset" not in op_names(dataset)
    assert dataset.options().autotune.enabled is None


@pytest.mark.parametrize(
    ("count", "compression", "options"),
    [
        (47, "gzip", {"epochs": 2, "start_batch": 5, "last_batch": "drop"}),
        (47, None, {"epochs": None, "shard": (1, 3), "cache": "memory"}),
        (3, None, {"epochs": 2, "shard": (3, 4), "last_batch": "wrap"}),
        (3, None, {"shard": (3, 4)}),
        (10, None, {"epochs": 2, "start_batch": 6}),
    ],
)
def test_batches_that_span_windows_are_the_feeds(numbered, count, compression, options):
    path, options = numbered(count, 3, compression), options | {"shuffle": True, "window_mib": 0.0002}
    assert ids(read(path, 4, **options).take(30)) == ids(itertools.islice(feed(path, 4, **options), 30))


@pytest.mark.parametrize("shuffle", [False, True])
def test_files_of_very_different_sizes_give_the_feeds_batches(tmp_path, shuffle):
    """Their groups have different numbers of blocks, and no number of groups divides the 1,009 records."""
    ends = [*range(13), 1000, 1009]
    folders = [tmp_path / str(end) for end in ends[1:]]
    for folder, start, stop in zip(folders, ends, ends[1:], strict=False):
        write({"id": np.arange(start, stop)}, folder)
    ours, wanted = (
        np.concatenate([batch["id"] for batch in reader(folders, 100, shuffle=shuffle)]) for reader in (read, feed)
    )
    assert ours.tolist() == wanted.tolist()
    assert sorted(ours) == list(range(1009))


def test_a_mix_of_small_and_large_records_is_the_feeds(numbered, tmp_path):
    write({"id": np.arange(100, 107), "blob": [bytes(70_000)] * 7}, tmp_path / "large", shards=2)
    options = {"shuffle": True, "only": ["id"], "window_mib": 0.2}
    assert ids(read(tmp_path / "large", 3, **options)) == ids(feed(tmp_path / "large", 3, **options))
    mix, options = {numbered(10): 2, tmp_path / "large": 1}, options | {"epochs": None, "start_batch": 3}
    assert ids(read(mix, 4, **options).take(9)) == ids(itertools.islice(feed(mix, 4, **options), 9))


def test_a_bucket_gives_the_feeds_batches(bucket):
    write({"id": np.arange(47)}, f"{bucket}/data", shards=2)
    assert ids(read(f"{bucket}/data", 8, shuffle=True)) == ids(feed(f"{bucket}/data", 8, shuffle=True))


def rest_after_restoring(make_dataset, taken, folder):
    """(what an iterator gives after `taken` elements, what a new one gives from a checkpoint of that moment)."""
    first, second = iter(make_dataset()), iter(make_dataset())
    collections.deque(itertools.islice(first, taken))
    tf.train.Checkpoint(input=second).read(tf.train.Checkpoint(input=first).write(str(folder / "position")))
    return ids(first), ids(second)


@pytest.mark.parametrize(("taken", "compression", "has_transform"), [(14, "gzip", False), (24, None, True)])
def test_a_checkpoint_of_the_iterator_resumes_in_its_pass_and_goes_on_to_the_next(
    numbered, noise, tmp_path, taken, compression, has_transform
):
    path = numbered(47, 3, compression)
    options = {"shuffle": True, "window_mib": 0.0002, "transform": noise if has_transform else None}
    unbroken, resumed = rest_after_restoring(lambda: read(path, 4, **options).repeat(3), taken, tmp_path)
    assert unbroken == resumed == ids(feed(path, 4, epochs=3, **options))[taken:]


def test_single_records_come_unpadded_and_can_be_bucketed_by_length(varied, numbered, comparable):
    singles = read(varied, None)
    assert len(singles) == 7
    expected = [record | {"name": np.array(record["name"], object)} for record in Records(varied)]
    assert comparable(singles) == comparable(expected)
    lengths = read(varied, None, only=["flags"]).bucket_by_sequence_length(
        lambda row: tf.size(row["flags"]), [2], [9, 9]
    )
    assert [batch["flags"].shape for batch in lengths] == [(5, 1), (2, 2)]
    assert ids(read(numbered(10), None, start_batch=7)) == [7, 8, 9]


def test_variable_features_can_come_ragged(varied):
    (batch,) = read(varied, 8, ragged=True, last_batch="pad", only=["quads", "image", "sound"])
    assert sorted(batch) == ["image", "quads", "sound", "valid"]
    for name in ("quads", "image", "sound"):
        assert batch[name].to_list() == [record[name].tolist() for record in Records(varied)] + [[]]


def write_examples(path, rows, compression=""):
    def stored(values):
        return {{bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]: {"value": values}}

    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for row in rows:
            lists = {name: stored(values) for name, values in row.items()}
            writer.write(tf.train.Example(features={"feature": lists}).SerializeToString())


def test_tensorflows_own_specs_give_what_parse_example_gives(tmp_path):
    rows = [{"pair": [1.0, 2.0], "ids": [0, 5], "name": [b"a"], "tags": [b"x"], "steps": [1, 2]}, {}, {"steps": [3]}]
    write_examples(tmp_path / "data", rows)
    specs = {
        "pair": tf.io.FixedLenFeature([2], tf.float32, [-1, -2]),
        "name": tf.io.FixedLenFeature([], tf.string, "none"),
        "label": tf.io.FixedLenFeature([], tf.int64, -1),
        "ids": tf.io.VarLenFeature(tf.int64),
        "tags": tf.io.RaggedFeature(tf.string),
        "steps": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True, default_value=9),
    }
    (batch,), (payloads,) = read(tmp_path, 3, features=specs), tf.data.TFRecordDataset(tmp_path / "data").batch(3)
    expected, arrays = tf.io.parse_example(payloads, specs), feed(tmp_path, 3, features=specs)[0]
    assert {name: repr(batch[name]) for name in specs} == {name: repr(expected[name]) for name in specs}
    for name in ("pair", "name", "label", "steps"):
        np.testing.assert_array_equal(arrays[name], expected[name])
    assert Records(tmp_path, features=specs)[1]["pair"].tolist() == [-1, -2]
    for unusable in (tf.io.SparseFeature("i", "v", tf.int64, 3), tf.io.FixedLenFeature([2], tf.int64, [1, 2, 3])):
        with pytest.raises(InputError, match=r"features holds|does not fit"):
            read(tmp_path, 3, features={"x": unusable})


def test_other_peoples_values_take_the_declared_types_and_a_misfit_names_its_record(tmp_path, comparable):
    rows = [{"raw": [b"\1\0", b"\2\0"], "listed": [1, 2], "half": [0.5], "label": [label]} for label in (3, 4, 300)]
    write_examples(tmp_path / "data", rows)
    features = {"raw": Feature("uint16", (2,)), "listed": Feature("uint8", (None,)), "half": Feature("float64")}
    assert comparable(read(tmp_path, 2, features=features)) == comparable(feed(tmp_path, 2, features=features))
    for misfit, problem in [(Feature("uint8"), "record 2 at .*'label' holds"), (Feature("int64", (2,)), "record 0 at")]:
        with pytest.raises(InputError, match=f"data: {problem}"):
            list(read(tmp_path, 2, features={"label": misfit}))


def test_sequence_examples_are_parsed_as_the_feed_parses_them(tmp_path, comparable):
    def steps(*values):
        return {"feature": [{"int64_list": {"value": step}} for step in values]}

    with tf.io.TFRecordWriter(str(tmp_path / "data")) as writer:
        for lists in (
            {"xy": steps([1, 2]), "user": steps([5]), "words": steps([1, 2], [], [3])},
            {"xy": steps([3, 4], [5, 6])},
        ):
            context = {"feature": {"user": {"int64_list": {"value": [7]}}}}
            writer.write(
                tf.train.SequenceExample(context=context, feature_lists={"feature_list": lists}).SerializeToString()
            )
    assert comparable(read(tmp_path, 2)) == comparable(feed(tmp_path, 2))


def test_a_tf_map_may_branch_on_tensors(numbered):
    def clipped(record):
        return {"id": record["id"] if record["id"] < 1 else record["id"] * 10}

    assert ids(read(numbered(3), None, shuffle=True, tf_map=clipped).filter(lambda row: row["id"] > 10)) == [20]


def test_a_shard_that_is_replaced_or_removed_under_the_graph_is_an_error(tmp_path):
    write({"id": np.arange(50)}, tmp_path / "data")
    dataset = read(tmp_path / "data", 4)
    assert len(ids(dataset)) == 13
    write({"id": np.arange(50, 100)}, tmp_path / "data", delete=True)
    for _ in range(2):
        with pytest.raises(DamageError, match="changed or removed since it was opened"):
            list(dataset)
        shutil.rmtree(tmp_path / "data", ignore_errors=True)


STREAMED = {"features": {"id": Feature("int64")}, "window_mib": 0.0005}


@pytest.fixture
def unindexed(tmp_path):
    """Four files of 30 records, each larger than the sample that opening takes."""
    (tmp_path / "files").mkdir()
    noise = np.random.default_rng(0).bytes(12_000)
    for number, compression in enumerate(["", "GZIP", "ZLIB", ""]):
        rows = [{"id": [30 * number + row], "noise": [noise]} for row in range(30)]
        write_examples(tmp_path / "files" / f"{number}.tfrecord", rows, compression)
    return tmp_path / "files"


def test_given_features_files_without_an_index_are_shared_and_shuffled_with_no_scan(unindexed, tmp_path, monkeypatch):
    monkeypatch.delattr(Store, "__init__")
    assert ids(read(unindexed, 50, **STREAMED)) == [list(range(120))[start:][:50] for start in (0, 50, 100)]
    options = STREAMED | {"shuffle": True, "window_mib": 0.2}
    first, second = (ids(read(unindexed, None, shard=(worker, 2), **options).repeat(2)) for worker in (0, 1))
    assert sorted(first[:60] + second[:60]) == sorted(first[60:] + second[60:]) == list(range(120))
    assert sorted(first[:60]) != first[:60] != first[60:]
    assert ids(read(unindexed, None, shard=(0, 2), epochs=2, start_batch=7, **options)) == first[7:]
    unbroken, resumed = rest_after_restoring(lambda: read(unindexed, 8, **options).repeat(2), 5, tmp_path)
    assert (unbroken, len(resumed)) == (resumed, 25)


@pytest.mark.parametrize(("file", "problem"), [(3, "record 29 at offset"), (1, "gzip stream is cut short")])
def test_a_file_without_an_index_that_is_cut_short_is_named_when_its_turn_comes(unindexed, file, problem):
    path = unindexed / f"{file}.tfrecord"
    path.write_bytes(path.read_bytes()[:-6])
    batches = iter(read(unindexed, 10, **STREAMED))
    assert ids([next(batches)]) == [list(range(10))]
    with pytest.raises(DamageError, match=f"{path.name}: .*{problem}"):
        list(batches)


def test_files_without_an_index_are_streamed_from_a_bucket_too(unindexed, bucket, monkeypatch):
    for path in unindexed.iterdir():
        (as_path(bucket) / path.name).write_bytes(path.read_bytes())
    monkeypatch.delattr(Store, "__init__")
    assert np.concatenate(ids(read(bucket, 50, **STREAMED))).tolist() == list(range(120))
