import collections
import importlib
import inspect
import signal
import subprocess
import sys

import numpy as np
import pytest

from tfpipe.errors import InputError
from tfpipe.frameworks import keras, tf
from tfpipe.pipeline import Sampler, feed, original_errors, read
from tfpipe.plan import Order
from tfpipe.records import DamageError, write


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
