"""A model running on ONNX Runtime."""

import ctypes
import functools
import os
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe._common.files import PathLike
from tfpipe._common.machine import usable_cores
from tfpipe.east.types import FloatArray, Image
from tfpipe.errors import InputError
from tfpipe.frameworks import onnxruntime
from tfpipe.inference.model_file import (
    FLOAT_FILE,
    INT8_FILE,
    DamagedModelError,
    ModelDescription,
    WeightType,
    find_model,
    read_model,
)

_ERRORS_ONLY = 3
_CPU, _GPU = "CPUExecutionProvider", "CUDAExecutionProvider"
_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()


class Session:
    """Any ONNX model, loaded on first use. It can be shared by threads, pickled, and used after a fork.

    One call works on `threads` threads, or without that on every core that the process may use.
    """

    def __init__(self, content: bytes, name: str, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"threads is {threads}; it must be 1 or more.")
        self._content, self.name, self.threads = content, name, threads
        _sessions.add(self)

    def __reduce__(self) -> tuple[object, ...]:
        # By content, since training may replace the file meanwhile.
        return _unpickled, (self._content, self.name, self.threads)

    @functools.cached_property
    def runtime(self) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads or usable_cores()
        options.log_severity_level = _ERRORS_ONLY
        # A plan is kept for every input size ever seen, which is a leak where sizes vary.
        options.enable_mem_pattern = False
        # Idle threads would otherwise spin on the cores that decode the next image.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers: list[Any] = [_CPU]
        if _GPU in onnxruntime.get_available_providers():
            # CUDA's libraries, where pip installed them, are on no search path.
            onnxruntime.preload_dlls()
            # By default cuDNN times all its algorithms at each new input size, and few of ours come twice.
            providers.insert(0, (_GPU, {"cudnn_conv_algo_search": "HEURISTIC"}))
        try:
            return onnxruntime.InferenceSession(self._content, options, providers)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise DamagedModelError(f"{self.name}: is not an ONNX model, or is damaged ({error}).") from None


class Network:
    """Runs a detector's model file, or its bytes, in a `Session`."""

    def __init__(self, model: Path | bytes, name: str = "the model", *, threads: int | None = None) -> None:
        content, name = (model, name) if isinstance(model, bytes) else (read_model(model), str(model))
        self._session = Session(content, name, threads)
        metadata = self._session.runtime.get_modelmeta().custom_metadata_map
        self.description = ModelDescription.from_metadata(metadata, name)

    def __call__(self, image: Image) -> tuple[FloatArray, FloatArray]:
        """An image whose sides are multiples of 32 -> its [h, w, 1] score and [h, w, channels] geometry."""
        score, geometry = self._session.runtime.run(["score", "geometry"], {"images": image[None]})
        if np.isnan(score.max()):
            name = self._session.name
            raise DamagedModelError(f"{name}: gives scores that are not numbers; its weights are damaged.")
        return score[0], geometry[0]


def fastest_model(model: PathLike | None, precision: WeightType | None = None) -> Path:
    """As `find_model`, but where the choice is open and a GPU works, the float file: INT8 gains nothing on a GPU."""
    path = find_model(model, precision)
    float_file = path.with_name(FLOAT_FILE)
    is_open = precision is None and path.name == INT8_FILE and not str(model).endswith(INT8_FILE)
    if not (is_open and _GPU in onnxruntime.get_available_providers() and float_file.is_file()):
        return path
    # A build for CUDA lists it on any machine. Only a session shows whether there is a GPU and a driver.
    return float_file if _GPU in Session(read_model(float_file), str(float_file)).runtime.get_providers() else path


@functools.lru_cache(maxsize=2)
def _unpickled(content: bytes, name: str, threads: int | None) -> Session:
    """A process pool sends the same detector and recogniser again with every chunk of tasks."""
    return Session(content, name, threads)


def _abandon_sessions() -> None:
    """A session's threads are not in a forked child, and its destructor would wait for them for ever."""
    for session in _sessions:
        if runtime := vars(session).pop("runtime", None):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(runtime))


os.register_at_fork(after_in_child=_abandon_sessions)
