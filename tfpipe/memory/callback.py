"""The watcher as a Keras callback."""

from tfpipe._common.files import PathLike
from tfpipe.frameworks import keras
from tfpipe.memory.report.report import Report
from tfpipe.memory.watcher import Watcher


class MemoryCallback(keras.callbacks.Callback):
    """Warns of a leak during `fit`, and leaves the verdict in `report`. The arguments are `Watcher`'s."""

    def __init__(self, path: PathLike | None = None, *, name: str = "training", warm_up_steps: int = 0) -> None:
        super().__init__()
        self._path, self._name, self._warm_up_steps = path, name, warm_up_steps
        self._epoch = 0
        self.report: Report | None = None

    def on_train_begin(self, logs: object = None) -> None:
        self._watcher = Watcher(self._path, name=self._name, warm_up_steps=self._warm_up_steps)

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        self._epoch = epoch

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        self._watcher.step(epoch=self._epoch)

    def on_train_end(self, logs: object = None) -> None:
        self.report = self._watcher.close()
