import numpy as np
import pytest

from tfpipe.frameworks import keras, tf
from tfpipe.memory import MemoryCallback
from tfpipe.memory.measure.recording import load_recording
from tfpipe.memory.measure.tensorflow_internals import is_endless, list_stages, running_tensorflow


def double(number):
    return 2 * number


def test_stages_are_those_that_the_user_wrote():
    source = tf.data.Dataset.from_generator(list, output_signature=tf.TensorSpec([], tf.int64))
    lengths = tf.data.TFRecordDataset(["unread"]).with_options(tf.data.Options())
    dataset = tf.data.Dataset.zip(source.map(double, num_parallel_calls=2), lengths).batch(2).unbatch().cache()
    assert [(stage.label, stage.inputs) for stage in list_stages(dataset)] == [
        ("from_generator", ()),
        ("map(double)", (0,)),
        ("TFRecordDataset", ()),
        ("zip", (1, 2)),
        ("batch", (3,)),
        ("unbatch", (4,)),
        ("cache", (5,)),
    ]
    assert running_tensorflow() is tf


@pytest.mark.parametrize(("count", "endless"), [(None, True), (2, False)])
def test_an_endless_data_set_is_recognised(count, endless):
    assert bool(is_endless(tf.data.Dataset.range(3).repeat(count))) is endless


def test_the_callback_records_a_fit(tmp_path):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    callback = MemoryCallback(tmp_path / "memory.jsonl", name="tiny")
    model.fit(np.ones((8, 2)), np.ones(8), batch_size=4, epochs=2, callbacks=[callback], verbose=0)
    first = load_recording(tmp_path / "memory.jsonl").readings[0]
    assert (first.step, first.epoch, first.tensorflow) == (1, 0, True)
    assert (callback.report.name, callback.report.verdict) == ("tiny", "inconclusive")
