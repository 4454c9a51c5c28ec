"""A model file running on ONNX Runtime."""

from pathlib import Path

from tfpipe.east.types import FloatArray, Image
from tfpipe.errors import InputError
from tfpipe.frameworks import onnxruntime
from tfpipe.inference.model_file import ModelDescription
from tfpipe.machine import usable_cores

_ERRORS_ONLY = 3


class Network:
    """Safe to call from several threads."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = usable_cores()
        options.log_severity_level = _ERRORS_ONLY
        # A plan is kept for every input size ever seen, which is a leak where sizes vary.
        options.enable_mem_pattern = False
        # Idle threads would otherwise spin on the cores that decode the next image.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers = [name for name in onnxruntime.get_available_providers() if name.startswith(("CUDA", "CPU"))]
        try:
            self._session = onnxruntime.InferenceSession(path, options, providers)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise InputError(f"{path}: is not an ONNX model, or is damaged ({error}).") from None
        self.description = ModelDescription.from_metadata(self._session.get_modelmeta().custom_metadata_map, path)

    def __call__(self, image: Image) -> tuple[FloatArray, FloatArray]:
        """An image whose sides are multiples of 32 -> its [h, w, 1] score and [h, w, channels] geometry."""
        score, geometry = self._session.run(["score", "geometry"], {"images": image[None]})
        return score[0], geometry[0]
