"""tf.data pipelines: planted leaks, a leak at each of five stages, and clean look-alikes."""

import os

import numpy as np
from leaks import KEPT, leak_native

from tfpipe.frameworks import tf


def tensors_kept():
    """1 kB a step."""
    for batch in tf.data.Dataset.range(1000).map(lambda number: tf.fill([125], number)):
        KEPT.append(batch)
        yield batch


def pipeline_kept_each_epoch():
    dataset = tf.data.Dataset.from_tensor_slices(np.ones((2000, 100), np.float32)).batch(2)
    KEPT.append(dataset)
    return dataset


def _five_stages(leaking):
    """A generator, two maps, a filter and a map of batches, of which one loses 1 kB for each element."""

    def visit(stage, value):
        if stage == leaking and stage % 2:
            KEPT.append(os.urandom(1000))
        elif stage == leaking:
            leak_native(1000)
        return value

    def through(stage, value):
        # Only the planted stage calls Python, which keeps the pipeline quick.
        if stage != leaking:
            return value + 0
        return tf.ensure_shape(tf.numpy_function(lambda each: visit(stage, each), [value], tf.int64), [])

    def rows():
        for number in range(200):
            yield visit(1, number)

    def decode(value):
        return through(2, value)

    def is_wanted(value):
        return through(3, value) >= 0

    def augment(value):
        return through(4, value)

    def encode(value):
        return through(5, value)

    source = tf.data.Dataset.from_generator(rows, output_signature=tf.TensorSpec([], tf.int64))
    return source.map(decode).filter(is_wanted).map(augment, num_parallel_calls=2).map(encode)


def stage_1():
    return _five_stages(1)


def stage_2():
    return _five_stages(2)


def stage_3():
    return _five_stages(3)


def stage_4():
    return _five_stages(4)


def stage_5():
    return _five_stages(5)


def five_clean_stages():
    return _five_stages(None)


def shuffled_and_prefetched():
    rows = tf.data.Dataset.range(10_000).repeat().map(lambda number: tf.fill([1000], number), tf.data.AUTOTUNE)
    return rows.shuffle(10_000).batch(8).prefetch(tf.data.AUTOTUNE)


def cached_then_repeated():
    return tf.data.Dataset.range(12_000).map(lambda number: tf.fill([1000], number)).cache().repeat()
