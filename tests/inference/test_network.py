import pickle
from pathlib import Path

import numpy as np
import pytest

from tfpipe.errors import InputError
from tfpipe.inference.model_file import find_model
from tfpipe.inference.network import Network


def test_a_network_and_its_pickled_copy_work_on_as_many_threads_as_they_were_given(sign):
    def thread_ids():
        return set(Path("/proc/self/task").iterdir())

    Network(find_model(None), threads=1)
    before = thread_ids()
    network = Network(find_model(None), threads=5)
    # The caller's thread is the fifth.
    assert len(thread_ids() - before) == 4
    copy = pickle.loads(pickle.dumps(network))
    assert len(thread_ids() - before) == 8
    image = sign[0][:64, :256]
    np.testing.assert_array_equal(copy(image)[0], network(image)[0])


def test_no_threads_is_refused():
    with pytest.raises(InputError, match="threads is 0"):
        Network(find_model(None), threads=0)
