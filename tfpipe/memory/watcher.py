"""Watches a training loop from inside: it samples rarely, warns of a leak, and never stops the loop."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator
from typing import Self

from tfpipe._common.files import PathLike
from tfpipe.memory.judge.growth import MIB, measure_growth
from tfpipe.memory.judge.verdict import judge
from tfpipe.memory.measure.readings import own_rss
from tfpipe.memory.measure.recording import Recorder
from tfpipe.memory.report.report import Report

_logger = logging.getLogger(__name__)

_SHARE_OF_TIME = 0.01
_SECONDS_BETWEEN_RSS_CHECKS = 0.05
_NEW_HIGH_BYTES, _NEW_HIGH_SHARE = 16 * MIB, 0.02
# Pages that a reading's `malloc_trim` returns to the system are faulted in again, which counts as its cost.
_PAGED_IN_BYTES_A_SECOND = 1024 * MIB
# Readings are not rationed until they have cost this much, so that a short run has some.
_FREE_SECONDS = 0.1
# The warning waits until the leak has lasted this much longer than it had when it was first suspected.
_CONFIRMATION = 1.25


class Watcher:
    """Call `step` after each step. With a `path`, the recording is appended to that file as it goes.

    Growth in the first `warm_up_steps`, while a cache is known to be filling, draws no warning.
    """

    def __init__(self, path: PathLike | None = None, *, name: str = "training", warm_up_steps: int = 0) -> None:
        self._name, self._warm_up_steps = name, warm_up_steps
        self._step = 0
        self._epoch: int | None = None
        self._rss_due = self._reading_due = 0.0
        self._highest_rss = 0
        self._free_seconds = _FREE_SECONDS
        self._suspected_after: int | None = None
        self._next_suspicion = 0
        self._has_warned = False
        self._recorder: Recorder | None = None
        with self._failing_quietly():
            self._recorder = Recorder(name, path)

    def step(self, step: int | None = None, epoch: int | None = None) -> None:
        self._step = self._step + 1 if step is None else step
        self._epoch = epoch
        if time.monotonic() >= self._rss_due:
            self._check_rss()

    def report(self) -> Report:
        if self._recorder:
            with self._failing_quietly():
                return judge(self._recorder.recording)
        return Report(self._name, "inconclusive")

    def close(self) -> Report:
        self._rss_due = math.inf
        return self.report()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_rss(self) -> None:
        """RSS alone costs microseconds. A new high brings the next reading forward, so that no leak outruns them."""
        with self._failing_quietly():
            self._rss_due = time.monotonic() + _SECONDS_BETWEEN_RSS_CHECKS
            rss = own_rss()
            is_new_high = rss > self._highest_rss + max(_NEW_HIGH_BYTES, _NEW_HIGH_SHARE * self._highest_rss)
            if self._recorder and (is_new_high or time.monotonic() >= self._reading_due):
                self._sample(self._recorder)
                # The first trim hands back what start-up left, which is no measure of the loop.
                self._highest_rss = max(self._highest_rss, rss) if self._highest_rss else own_rss()

    def _sample(self, recorder: Recorder) -> None:
        # This thread's CPU time, since a wait for a core says nothing about what the next reading will cost.
        started = time.thread_time()
        # A framework may count in its own integers, which JSON does not take.
        self._step, self._epoch = int(self._step), None if self._epoch is None else int(self._epoch)
        reading = recorder.read(self._step, self._epoch)
        is_worried = not self._has_warned and self._is_worried(recorder)
        cost = time.thread_time() - started
        if self._highest_rss and reading.trimmed:
            cost += max(reading.rss - reading.trimmed, 0) / _PAGED_IN_BYTES_A_SECOND
        if is_worried:
            self._follow_up(recorder)
        else:
            self._suspected_after = None
        self._free_seconds -= cost
        pause = cost / _SHARE_OF_TIME if self._free_seconds < 0 else 0
        self._reading_due = time.monotonic() + max(recorder.gap_seconds, pause)

    def _is_worried(self, recorder: Recorder) -> bool:
        readings = recorder.recording.readings
        first = readings[0].step or 0
        growth = measure_growth([each for each in readings if (each.step or 0) - first >= self._warm_up_steps])
        return growth is not None and growth.is_worrying

    def _follow_up(self, recorder: Recorder) -> None:
        """The kind of a leak lies in the difference between two censuses."""
        step = self._step
        steps_done = step - (recorder.recording.readings[0].step or 0)
        if self._suspected_after is None and steps_done >= self._next_suspicion:
            # False suspicions get ever rarer, which bounds what their censuses cost.
            self._suspected_after, self._next_suspicion = steps_done, 2 * steps_done
            recorder.count_objects(step, self._epoch)
        elif self._suspected_after is not None and steps_done >= _CONFIRMATION * self._suspected_after:
            recorder.count_objects(step, self._epoch)
            if (report := judge(recorder.recording)).verdict == "leak":
                self._has_warned = True
                _logger.warning("%s\n  A cache that is still filling looks the same, and will level off.", report)
            self._suspected_after = None

    @contextlib.contextmanager
    def _failing_quietly(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._rss_due = math.inf
            _logger.warning("Memory is no longer watched: %s", error)
