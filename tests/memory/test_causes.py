"""Real TensorFlow, Keras and Matplotlib code. Leaks end at a memory cap, so a busy machine changes no result."""

import itertools
import logging
import sys

import numpy as np
import pytest

from tfpipe.estimator import Estimator, RunConfig
from tfpipe.frameworks import keras, tf
from tfpipe.memory import MemoryCallback, Watcher, check, watcher, write_report
from tfpipe.memory.locate import causes
from tfpipe.memory.measure.readings import own_rss, read_heap
from tfpipe.memory.measure.tensorflow_internals import list_buffers

MIB = 1 << 20
WIDTH = MIB // 64
TABLE = np.ones(MIB // 20, np.float32)


@pytest.fixture(scope="module", autouse=True)
def _warm_up():
    """What the libraries load at first use is then among the objects that `few_objects` hides."""
    build_a_model()(np.ones((1, 16)))
    next(iter(rows(1)))


@pytest.fixture(autouse=True)
def _quick_censuses(few_objects):
    yield
    assert sys.getprofile() is None


@pytest.fixture
def eager_watcher(monkeypatch, caplog):
    """Reads at each new high and whenever it is due, however short the run. Gives the warnings."""
    # A leak can fill pages that an earlier test freed and the allocator kept, and then RSS shows no new high.
    monkeypatch.setattr(watcher, "own_rss", lambda: heap.live if (heap := read_heap()) else own_rss())
    monkeypatch.setattr(watcher, "_SECONDS_BETWEEN_RSS_CHECKS", 0)
    monkeypatch.setattr(watcher, "_NEW_HIGH_BYTES", 2 * MIB)
    monkeypatch.setattr(watcher, "_NEW_HIGH_SHARE", 0)
    caplog.set_level(logging.WARNING, "tfpipe")
    return lambda: [record.getMessage() for record in caplog.records if record.name == watcher.__name__]


def build_a_model():
    return keras.Sequential([keras.Input((16,)), keras.layers.Dense(4096)])


def rows(count):
    """Of 128 KiB each. Larger tensors come from a pool of TensorFlow's, in which earlier tests may have left room."""
    return tf.data.Dataset.range(count).map(lambda number: tf.fill([1, WIDTH], number))


def check_to_the_cap(make_iterable, memory_mib=8, **options):
    return check(make_iterable, seconds=300, memory_mib=memory_mib, **options)


def make_step():
    @tf.function
    def train_step(batch, rate):
        return tf.reduce_sum(batch) * rate * TABLE

    return train_step


def test_retracing_on_a_python_value_names_the_function_the_argument_and_the_line(no_modules):
    train_step, batch = make_step(), tf.ones(3)
    report = check_to_the_cap(lambda: (train_step(batch, 1 / step) for step in itertools.count(1)))
    assert report.verdict == "leak"
    assert report.cause.startswith("Retracing: each new Python value of `rate` in the tf.function `train_step`")
    assert "tf.constant" in report.cure
    assert "train_step(batch, 1 / step)" in report.line


def test_retracing_on_shapes_has_its_own_cure(no_modules):
    train_step = make_step()
    report = check_to_the_cap(lambda: (train_step(tf.ones(length), 0.1) for length in itertools.count(1)))
    assert "each new shape of `batch`" in report.cause
    assert "input_signature" in report.cure


def test_a_little_retracing_is_not_blamed_for_a_larger_leak(no_modules):
    train_step, kept = make_step(), []

    def steps():
        for step in itertools.count():
            yield kept.append(train_step(tf.ones(3), step // 20))

    report = check_to_the_cap(steps, memory_mib=40)
    assert (report.kind, report.cause, report.cure) == ("tensors", None, None)
    assert "kept: list of" in report.chain


def test_models_built_in_a_loop_get_the_users_line_and_clear_session():
    report = check_to_the_cap(lambda: (build_a_model().name for _ in itertools.count()), memory_mib=4)
    assert "clear_session()" in report.cure
    assert "return keras.Sequential(" in report.line
    assert report.chain is None
    assert "gc.collect" not in str(report)


def test_models_that_are_kept_are_not_put_down_to_the_session(no_modules):
    kept = []
    report = check_to_the_cap(lambda: (kept.append(build_a_model()) for _ in itertools.count()), memory_mib=4)
    assert "still referred to" in report.cause
    assert "return keras.Sequential(" in report.line


def test_figures_never_closed_get_the_users_line_and_plt_close():
    import matplotlib.pyplot as plt

    def curves():
        while True:
            figure = plt.figure()
            yield figure.figimage(np.ones((256, 256)))

    plt.switch_backend("agg")
    try:
        with plt.rc_context({"figure.max_open_warning": 0}):
            report = check_to_the_cap(curves)
    finally:
        plt.close("all")
    assert "plt.close" in report.cure
    assert report.line.endswith("figure = plt.figure()")


def test_a_cache_after_an_endless_repeat_is_a_leak():
    def make_dataset():
        dataset = rows(10).repeat().filter(lambda row: row[0, 0] > 0)
        dataset = dataset.cache()
        return dataset.batch(2)

    report = check_to_the_cap(make_dataset, memory_mib=20)
    assert (report.verdict, report.stage) == ("leak", "cache, stage 5 of 6")
    assert "input has no end" in report.cause
    assert report.line.endswith("dataset = dataset.cache()")


@pytest.mark.parametrize(
    "make_dataset",
    [
        lambda: rows(10).cache().repeat(),
        lambda: rows(10).repeat().cache().take(5),
        lambda: rows(10).repeat().filter(lambda row: True).take(50).cache().repeat(),
    ],
)
def test_a_cache_that_ends_is_not_called_endless(make_dataset):
    iterator = iter(make_dataset())
    next(iterator)
    assert [cache.is_endless for cache in list_buffers(iterator, "cache", 1)] == [False]


def test_a_finite_cache_past_the_memory_cap_is_a_leak_only_if_the_machine_cannot_hold_it(monkeypatch):
    # In pages that an earlier test freed and the allocator kept, the cache could fill without RSS reaching the cap.
    monkeypatch.setattr("tfpipe.memory.trial._footprint", lambda reading: reading.heap or reading.held)
    fits = check_to_the_cap(lambda: rows(2000).cache(), memory_mib=20)
    assert fits.verdict == "inconclusive"
    assert "is still filling, and will hold 250 MiB" in fits.notes[0].text
    monkeypatch.setattr(causes, "memory_limit_bytes", lambda: causes.own_rss() + 100 * MIB)
    too_large = check_to_the_cap(lambda: rows(2000).cache(), memory_mib=20)
    assert (too_large.verdict, "cache(filename)" in too_large.cure) == ("leak", True)


def test_a_large_shuffle_buffer_is_named_with_its_size_when_full():
    def make_dataset():
        records = tf.data.Dataset.range(10**6).map(lambda number: tf.strings.as_string(number, width=100_000))
        return records.repeat().shuffle(500)

    notes = {note.topic: note.text for note in check(make_dataset, seconds=1).notes}
    assert "buffer of 500 elements in the shuffle, stage 4 of 4" in notes["shuffle"]
    assert "return records.repeat().shuffle(500)" in notes["shuffle"]
    assert "holds 48 MiB when full" in notes["shuffle"]
    assert "warm-up" not in notes


def small_model():
    model = keras.Sequential([keras.Input((WIDTH,)), keras.layers.Lambda(lambda x: x[:, :1]), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    return model


def pairs(dataset):
    return dataset.map(lambda row: (tf.cast(row, tf.float32), tf.ones((1, 1))))


@pytest.mark.parametrize("autotune", [True, False])
def test_a_finite_cache_filling_in_the_estimators_first_epoch_is_no_leak(tmp_path, eager_watcher, autotune):
    options = tf.data.Options()
    options.autotune.enabled = autotune
    estimator = Estimator(small_model, config=RunConfig(model_dir=tmp_path))
    estimator.train(lambda: pairs(rows(800).cache().repeat()).with_options(options), max_steps=450)
    assert eager_watcher() == []
    report = write_report(tmp_path)
    assert report.verdict == "inconclusive"
    assert "is still filling, and will hold 100 MiB" in report.notes[0].text


def test_fit_warns_of_a_cache_after_an_endless_repeat(eager_watcher):
    dataset = pairs(rows(10).repeat().cache())
    model = small_model()
    until_warned = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: setattr(model, "stop_training", bool(eager_watcher()))
    )
    model.fit(dataset, steps_per_epoch=3000, callbacks=[MemoryCallback(), until_warned], verbose=0, shuffle=False)
    (warning,) = eager_watcher()
    assert "Put cache() before repeat()" in warning


def test_a_cache_that_has_filled_hides_no_leak_and_the_watcher_gives_its_cause_and_line(eager_watcher):
    train_step = make_step()
    with Watcher() as watching:
        for step, row in enumerate(rows(40).cache().repeat().take(400)):
            train_step(row, step)
            watching.step()
            if len(eager_watcher()) == 2:
                break
    warning, line = eager_watcher()
    assert "`rate` in the tf.function `train_step`" in warning
    assert line.endswith("train_step(row, step)")
    assert watching.report().line in line
