"""Iterates readers for a set number of epochs, and counts memory and objects after each."""

import contextlib
import logging
import time
from collections.abc import Mapping

from tfpipe.errors import InputError
from tfpipe.files import PathLike
from tfpipe.memory.growth import MIB
from tfpipe.memory.recorder import Recorder
from tfpipe.memory.report import Report
from tfpipe.memory.report_files import recording_in, write_report
from tfpipe.memory.steps import Factory, Steps

_logger = logging.getLogger(__name__)
_SHORTEST_GAP_SECONDS = 0.2


def check_epochs(factories: Mapping[str, Factory], epochs: int, out: PathLike) -> Report:
    """Each epoch builds every iterable anew and runs it to its end. The recording, picture and page go into `out`."""
    if epochs < 1 or not factories:
        raise InputError(f"found {epochs} epochs of {len(factories)} readers; give at least one of each.")
    path = recording_in(out)
    recorder = Recorder(" + ".join(factories), path)
    readers = [Steps(make_iterable, name) for name, make_iterable in factories.items()]
    for epoch in range(epochs):
        for reader in readers:
            with contextlib.closing(reader):
                _run_epoch(reader, recorder, sum(other.step for other in readers if other is not reader))
        step = sum(reader.step for reader in readers)
        recorder.count_objects(step, epoch)
        reading = recorder.read(step, epoch, epoch_end=True)
        _logger.info("Epoch %d/%d: %d steps so far, RSS %.0f MiB", epoch + 1, epochs, step, reading.rss / MIB)
    return write_report(path)


def _run_epoch(reader: Steps, recorder: Recorder, other_steps: int) -> None:
    due = 0.0
    while not reader.advance():
        if time.monotonic() >= due:
            recorder.read(other_steps + reader.step, reader.epoch)
            due = time.monotonic() + max(recorder.gap_seconds, _SHORTEST_GAP_SECONDS)
