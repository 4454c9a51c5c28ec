import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tfpipe.errors import InputError
from tfpipe.frameworks import onnxruntime
from tfpipe.inference.model_file import FLOAT_FILE, INT8_FILE, find_model
from tfpipe.inference.network import Network, fastest_model


def test_a_network_and_its_pickled_copy_work_on_as_many_threads_as_they_were_given(sign):
    def thread_ids():
        return set(Path("/proc/self/task").iterdir())

    Network(find_model(None), threads=1)
    before = thread_ids()
    network = Network(find_model(None), threads=5)
    # The caller's thread is the fifth.
    assert len(thread_ids() - before) == 4
    copy = pickle.loads(pickle.dumps(network))
    image = sign[0][:64, :256]
    np.testing.assert_array_equal(copy(image)[0], network(image)[0])
    assert len(thread_ids() - before) == 8


def test_no_threads_is_refused():
    with pytest.raises(InputError, match="threads is 0"):
        Network(find_model(None), threads=0)


@pytest.mark.parametrize(("gpu_works", "expected"), [(True, FLOAT_FILE), (False, INT8_FILE)])
def test_the_float_model_is_taken_on_a_gpu_that_works_unless_int8_was_asked_for(monkeypatch, gpu_works, expected):
    listed = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    session = SimpleNamespace(get_providers=lambda: listed if gpu_works else listed[1:])
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *_: session)
    assert fastest_model(None).name == expected
    assert fastest_model(None, "int8").name == INT8_FILE
    assert fastest_model(find_model(None, "int8")).name == INT8_FILE
