"""Iterates readers for a set number of epochs, and counts memory and objects after each."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from tfpipe.errors import InputError
from tfpipe.files import PathLike
from tfpipe.memory.growth import MIB
from tfpipe.memory.recorder import Recorder
from tfpipe.memory.recording import FILE_NAME
from tfpipe.memory.report import Report
from tfpipe.memory.report_files import write_report

_logger = logging.getLogger(__name__)
_SHORTEST_GAP_SECONDS = 0.2


def check_epochs(factories: Mapping[str, Callable[[], Iterable[object]]], epochs: int, out: PathLike) -> Report:
    """Each epoch builds every iterable anew and runs it to its end. The recording, picture and page go into `out`."""
    if epochs < 1 or not factories:
        raise InputError(f"found {epochs} epochs of {len(factories)} readers; give at least one of each.")
    path = Path(out) / FILE_NAME
    recorder = Recorder(" + ".join(factories), path)
    recorder.read(0, 0)
    step = 0
    for epoch in range(epochs):
        for name, make_iterable in factories.items():
            step = _run_epoch(name, make_iterable(), recorder, step, epoch)
        recorder.count_objects(step, epoch)
        reading = recorder.read(step, epoch, epoch_end=True)
        _logger.info("Epoch %d/%d: %d steps so far, RSS %.0f MiB", epoch + 1, epochs, step, reading.rss / MIB)
    return write_report(path)


def _run_epoch(name: str, iterable: Iterable[object], recorder: Recorder, first_step: int, epoch: int) -> int:
    step, due = first_step, 0.0
    for step, _ in enumerate(iterable, first_step + 1):
        if time.monotonic() >= due:
            recorder.read(step, epoch)
            due = time.monotonic() + max(recorder.gap_seconds, _SHORTEST_GAP_SECONDS)
    if step == first_step:
        raise InputError(f"{name} gave nothing in epoch {epoch + 1}; its function must return fresh, non-empty data.")
    return step
