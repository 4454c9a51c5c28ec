import numpy as np

from tfpipe.frameworks import tf
from tfpipe.pipeline.array_pool import ArrayPool


def address(array):
    return array.__array_interface__["data"][0]


def test_memory_is_reused_only_when_no_view_of_it_is_left():
    pool = ArrayPool()
    first = pool.empty((4, 100), np.float32)
    start, row = address(first), first[2].reshape(10, 10)
    del first
    second = pool.empty((4, 100), np.float32)
    assert address(second) != start
    del row
    assert address(pool.empty((4, 100), np.float32)) == start
    assert start % 64 == 0


def test_tensors_that_are_kept_keep_their_values():
    pool = ArrayPool()

    def batches():
        for number in range(30):
            batch = pool.empty((1000,), np.int32)
            batch.fill(number)
            yield batch

    kept = list(tf.data.Dataset.from_generator(batches, output_signature=tf.TensorSpec((1000,), tf.int32)))
    assert [set(batch.numpy().tolist()) for batch in kept] == [{number} for number in range(30)]
