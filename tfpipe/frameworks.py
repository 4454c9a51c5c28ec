"""The one place that loads the heavy libraries, each with its environment set first.

`from tfpipe.frameworks import tf` (or `keras`, `onnxruntime`) imports the library at that moment. A variable that the
user has set is left alone.
"""

import contextlib
import importlib
import os
import sys
import tempfile
from collections.abc import Iterator
from types import ModuleType
from typing import Any

_TENSORFLOW_ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # Off by default on AMD processors, where it trains about 1.5 times as fast.
    "TF_ENABLE_ONEDNN_OPTS": "1",
}
# Or TensorFlow takes all of a GPU's memory at once, and JAX three quarters. Each reads its own when it first uses the
# GPU, so they also work on a library that the user has imported already.
_GPU_MEMORY_GROWTH = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_LIBRARIES = {
    "tf": ("tensorflow", _TENSORFLOW_ENVIRONMENT),
    "keras": ("keras", _TENSORFLOW_ENVIRONMENT),
    # ONNX Runtime sends its first telemetry event while it is being imported.
    "onnxruntime": ("onnxruntime", {"ORT_DISABLE_TELEMETRY": "1"}),
}


def __getattr__(name: str) -> Any:
    if name not in _LIBRARIES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _load(*_LIBRARIES[name])


def _load(library: str, environment: dict[str, str]) -> ModuleType:
    is_new = library not in sys.modules
    for variable, value in (_GPU_MEMORY_GROWTH | (environment if is_new else {})).items():
        os.environ.setdefault(variable, value)
    quiet = is_new and os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3"
    with native_stderr_held() if quiet else contextlib.nullcontext():
        return importlib.import_module(library)


@contextlib.contextmanager
def native_stderr_held() -> Iterator[None]:
    """For the parts of TensorFlow that print whatever its log level. What they print is shown only on an error."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as real:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            real.write(held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(real.fileno(), 2)
