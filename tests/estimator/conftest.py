import pytest

from tests.estimator import toys
from tfpipe.estimator import Estimator, EvalSpec, TrainSpec, train_and_evaluate


@pytest.fixture(autouse=True)
def no_curves(monkeypatch):
    """Drawing them takes longer than a toy's whole run. `unbroken` is made before this applies, and has them."""
    monkeypatch.setattr("tfpipe.estimator.training.monitor.draw_curves", lambda entries, model_dir: None)


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The folder of twelve steps with every feature on. Copy it before changing it."""
    model_dir = tmp_path_factory.mktemp("unbroken")
    estimator = Estimator(toys.stateful, model_dir, toys.EVERYTHING)
    train_and_evaluate(estimator, TrainSpec(toys.endless, 12), EvalSpec(toys.held_out, every_steps=6))
    return model_dir
