"""What is fast, and what is slow, on the devices at hand."""

import functools
import logging
import os
from pathlib import Path

from tfpipe.frameworks import keras

_logger = logging.getLogger(__name__)

_CPU_INFO = Path("/proc/cpuinfo")
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_BFLOAT16_GPU_GENERATION = 8
_FLOAT16_GPU_GENERATION = 7


def mixed_precision() -> str | None:
    """The mixed policy that the hardware has instructions for. Without them bfloat16 is ten times slower."""
    if (generation := _gpu_generation()) is None:
        return "mixed_bfloat16" if "avx512_bf16" in (_onednn_instructions() or ()) else None
    if generation >= _BFLOAT16_GPU_GENERATION:
        return "mixed_bfloat16"
    return "mixed_float16" if generation >= _FLOAT16_GPU_GENERATION else None


def convolves_one_row_slowly() -> bool:
    """Without AVX-512, oneDNN gives a batch of one to its reference convolution, some 200 times slower."""
    instructions = _onednn_instructions()
    return instructions is not None and "avx512bw" not in instructions and _gpu_generation() is None


@functools.cache
def warn_of_unused_gpu() -> None:
    """Without its CUDA libraries a framework trains on the CPU, and says so only in a log that tfpipe silences."""
    if _gpu_generation() is not None or _gpus_are_hidden():
        return
    if any(
        (device / "vendor").read_text().strip() == _NVIDIA and (device / "class").read_text().startswith(_DISPLAY_CLASS)
        for device in _PCI_DEVICES.glob("*")
    ):
        _logger.warning(
            "this machine has an NVIDIA card, but the run is on the CPU. Install CUDA with `pip install '%s'`, and "
            "check the driver with `nvidia-smi`. To stay on the CPU without this warning, set CUDA_VISIBLE_DEVICES=-1.",
            "jax[cuda12]" if keras.config.backend() == "jax" else "tfpipe[gpu]",
        )


def _gpus_are_hidden() -> bool:
    """By the user's own choice."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return True
    if keras.config.backend() == "jax":
        return os.environ.get("JAX_PLATFORMS") == "cpu"
    from tfpipe.frameworks import tf

    return bool(tf.config.list_physical_devices("GPU"))


def _gpu_generation() -> float | None:
    """The oldest GPU's compute capability; 0 where it is not known, None with no GPU."""
    if keras.config.backend() == "jax":
        import jax

        gpus = [device for device in jax.local_devices() if device.platform == "gpu"]
        capabilities = [str(getattr(gpu, "compute_capability", "")).partition(".")[0] for gpu in gpus]
        return min((int(major) if major.isdigit() else 0 for major in capabilities), default=None)
    from tfpipe.frameworks import tf

    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return min((gpu.get("compute_capability", (0,))[0] for gpu in details), default=None)


def _onednn_instructions() -> list[str] | None:
    """The processor's flags that oneDNN may use. None where it is not in use."""
    if keras.config.backend() != "tensorflow" or os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0":
        return None
    flags = _CPU_INFO.read_text().split() if _CPU_INFO.exists() else []
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "1" and "GenuineIntel" not in flags:
        return None
    is_capped = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper().startswith(("SSE", "AVX2"))
    return [flag for flag in flags if not (is_capped and flag.startswith("avx512"))]
