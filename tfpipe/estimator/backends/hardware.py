"""What is fast, and what is slow, on the devices at hand."""

import os
from pathlib import Path

from tfpipe.frameworks import keras

_CPU_INFO = Path("/proc/cpuinfo")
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
