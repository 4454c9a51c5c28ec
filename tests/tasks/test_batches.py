import numpy as np

from tfpipe.pipeline import feed
from tfpipe.records import write
from tfpipe.tasks.batches import batches


def test_numpy_batches_have_the_feeds_identity_and_a_new_order_each_pass(tmp_path):
    write({"id": np.arange(20)}, tmp_path)
    arranged = batches(tmp_path, 20, lambda batch: batch["id"].tolist(), tensorflow=False, shuffle=True)
    both_epochs = feed(tmp_path, 20, shuffle=True, epochs=2)
    assert [*arranged, *arranged] == [batch["id"].tolist() for batch in both_epochs]
    assert arranged.input_identity == both_epochs.input_identity
