"""One call to train, as its hooks see it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfpipe.estimator.history import Metrics

if TYPE_CHECKING:
    import numpy as np

    from tfpipe.estimator.checkpoints import State


@dataclass
class Run:
    model_dir: Path
    max_steps: int | None
    is_chief: bool
    is_evaluated: bool
    predict: Callable[[Any], Any]  # one batch of inputs -> NumPy outputs of the averaged float32 model
    write_image: Callable[[str, "np.ndarray"], None]  # (tag, uint8 RGB) to TensorBoard, on the chief
    _state: "State" = field(repr=False)
    loss: float | None = None  # of the last step
    stop_requested: bool = False

    @property
    def step(self) -> int:
        return self._state.step

    @property
    def evaluations(self) -> list[Metrics]:
        """Those of earlier calls too, oldest first."""
        return list(self._state.evaluations)

    def request_stop(self) -> None:
        """Ends training on every worker after this step. The last evaluation and the exports still happen."""
        self.stop_requested = True
