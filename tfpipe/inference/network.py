"""A model running on ONNX Runtime."""

import ctypes
import functools
import os
import weakref
from pathlib import Path

import numpy as np

from tfpipe._common.machine import usable_cores
from tfpipe.east.types import FloatArray, Image
from tfpipe.errors import InputError
from tfpipe.frameworks import onnxruntime
from tfpipe.inference.model_file import DamagedModelError, ModelDescription, read_model

_ERRORS_ONLY = 3
_networks: "weakref.WeakSet[Network]" = weakref.WeakSet()


class Network:
    """Runs a model file, or its bytes. It can be shared by threads, pickled, and used after a fork.

    One call works on `threads` threads, or without that on every core that the process may use.
    """

    def __init__(self, model: Path | bytes, name: str = "the model", *, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"threads is {threads}; it must be 1 or more.")
        self._threads = threads
        self._content = model if isinstance(model, bytes) else read_model(model)
        self._name = name if isinstance(model, bytes) else str(model)
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.description = ModelDescription.from_metadata(metadata, self._name)
        _networks.add(self)

    def __call__(self, image: Image) -> tuple[FloatArray, FloatArray]:
        """An image whose sides are multiples of 32 -> its [h, w, 1] score and [h, w, channels] geometry."""
        score, geometry = self._session.run(["score", "geometry"], {"images": image[None]})
        if np.isnan(score.max()):
            raise DamagedModelError(f"{self._name}: gives scores that are not numbers; its weights are damaged.")
        return score[0], geometry[0]

    def __reduce__(self) -> tuple[object, ...]:
        # By content, since training may replace the file meanwhile.
        return _unpickled, (self._content, self._name, self._threads)

    @functools.cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads or usable_cores()
        options.log_severity_level = _ERRORS_ONLY
        # A plan is kept for every input size ever seen, which is a leak where sizes vary.
        options.enable_mem_pattern = False
        # Idle threads would otherwise spin on the cores that decode the next image.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers = [name for name in onnxruntime.get_available_providers() if name.startswith(("CUDA", "CPU"))]
        try:
            return onnxruntime.InferenceSession(self._content, options, providers)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise DamagedModelError(f"{self._name}: is not an ONNX model, or is damaged ({error}).") from None


@functools.lru_cache(maxsize=1)
def _unpickled(content: bytes, name: str, threads: int | None) -> Network:
    """A process pool sends the same detector again with every chunk of tasks."""
    return Network(content, name, threads=threads)


def _abandon_sessions() -> None:
    """A session's threads are not in a forked child, and its destructor would wait for them for ever."""
    for network in _networks:
        if session := vars(network).pop("_session", None):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


os.register_at_fork(after_in_child=_abandon_sessions)
