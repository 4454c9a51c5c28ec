"""The patches that concern replicas are tested in `test_distributed.py`."""

import pytest

from tests.estimator import toys
from tfpipe.errors import TfpipeError
from tfpipe.estimator import Estimator
from tfpipe.estimator.backends import keras_internals
from tfpipe.frameworks import keras


def seed_elsewhere(monkeypatch):
    own = keras.random.SeedGenerator(1)
    monkeypatch.setattr("keras.src.random.seed_generator.global_seed_generator", lambda: own)


def keep_slots_in_a_dict(monkeypatch):
    build = keras.optimizers.SGD.build

    def build_with_a_dict(optimizer, weights):
        build(optimizer, weights)
        optimizer.momentums = dict(enumerate(optimizer.momentums))

    monkeypatch.setattr(keras.optimizers.SGD, "build", build_with_a_dict)


@pytest.mark.parametrize(("change", "message"), [(seed_elsewhere, "seeds random ops"), (keep_slots_in_a_dict, "slots")])
def test_a_keras_under_which_resuming_would_go_wrong_is_refused(tmp_path, monkeypatch, change, message):
    keras_internals.check_saved_state.cache_clear()
    change(monkeypatch)
    with pytest.raises(TfpipeError, match=f"Keras {keras.__version__} has changed .*{message}"):
        Estimator(toys.linear, tmp_path).train(toys.endless, steps=1)
