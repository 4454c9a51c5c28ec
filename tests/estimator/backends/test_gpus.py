"""What is asked of TensorFlow where there is a GPU. These need none, and so show nothing of how one behaves."""

import os
import tomllib
from pathlib import Path
from unittest import mock

import pytest

from tests.estimator import toys
from tfpipe import frameworks
from tfpipe.estimator import Estimator
from tfpipe.estimator.backends import hardware, tf_strategy
from tfpipe.frameworks import tf


@pytest.fixture
def card(tmp_path, monkeypatch):
    """A PCI device as Linux lists an NVIDIA card, which TensorFlow does not see."""
    device = tmp_path / "devices/0000:01:00.0"
    device.mkdir(parents=True)
    (device / "vendor").write_text("0x10de\n")
    (device / "class").write_text("0x030200\n")
    monkeypatch.setattr(hardware, "_PCI_DEVICES", device.parent)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind=None: [])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    hardware.warn_of_unused_gpu.cache_clear()
    return device


def test_training_beside_an_unused_nvidia_card_warns_and_names_the_extra(card, tmp_path, caplog):
    Estimator(toys.linear, tmp_path / "run").train(toys.endless, steps=1)
    assert caplog.text.count("pip install 'tfpipe[gpu]'") == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda card, patch: (card / "vendor").write_text("0x1002\n"),
        lambda card, patch: (card / "class").write_text("0x020000\n"),
        lambda card, patch: patch.setenv("CUDA_VISIBLE_DEVICES", "-1"),
        lambda card, patch: patch.setattr(tf.config, "list_physical_devices", lambda kind: ["GPU:0"]),
    ],
    ids=["another maker", "a network card", "hidden by a variable", "known to TensorFlow"],
)
def test_nothing_else_is_warned_of(card, monkeypatch, caplog, change):
    change(card, monkeypatch)
    hardware.warn_of_unused_gpu()
    assert not caplog.text


def test_the_gpu_extra_is_the_required_tensorflow_with_cuda():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    (extra,) = project["optional-dependencies"]["gpu"]
    assert extra.startswith("tensorflow[and-cuda]")
    assert extra.replace("[and-cuda]", "") in project["dependencies"]


@pytest.mark.parametrize(("own", "expected"), [({}, "true"), ({"TF_FORCE_GPU_ALLOW_GROWTH": "false"}, "false")])
def test_memory_grows_unless_the_user_said_otherwise_even_where_tensorflow_was_imported_first(own, expected):
    with mock.patch.dict(os.environ, own, clear=True):
        assert frameworks.tf is tf
        assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == expected


@pytest.mark.parametrize(("gpus", "expected"), [(["GPU:0"], "NCCL"), ([], "AUTO")])
def test_machines_with_gpus_talk_through_nccl(monkeypatch, gpus, expected):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: gpus)
    monkeypatch.setattr(tf_strategy, "wait_for_workers", lambda *_: None)
    monkeypatch.setattr(
        tf.distribute, "MultiWorkerMirroredStrategy", lambda communication_options: communication_options
    )
    options = tf_strategy._join_cluster(5)
    assert (options.implementation.name, options.timeout_seconds) == (expected, 5)
