"""The watcher as a Keras callback."""

from typing import Any

from tfpipe._common.files import PathLike
from tfpipe.frameworks import keras
from tfpipe.memory.report.report import Report
from tfpipe.memory.watcher import Watcher


class MemoryCallback(keras.callbacks.Callback):
    """Warns of a leak during `fit`, and leaves the verdict in `report`. The arguments are `Watcher`'s."""

    def __init__(self, path: PathLike | None = None, **options: Any) -> None:
        super().__init__()
        self._path, self._options = path, options
        self._epoch = 0
        self.report: Report | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self._watcher = Watcher(self._path, **self._options)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._watcher.step(epoch=self._epoch)

    def on_train_end(self, logs: Any = None) -> None:
        self.report = self._watcher.close()
