"""Watches a training loop from inside: it samples rarely, warns of a leak, and never stops the loop."""

import contextlib
import logging
import math
import time
import weakref
from collections.abc import Iterator
from typing import Self

from tfpipe._common.files import PathLike
from tfpipe.memory.judge.growth import MIB, Growth, measure_growth
from tfpipe.memory.judge.verdict import judge
from tfpipe.memory.locate.causes import Cause, Signs, find_filling_cache, find_iterators, makers_of
from tfpipe.memory.locate.users_code import CallSpy
from tfpipe.memory.measure.objects import live_objects, tracked_objects_but_tuples
from tfpipe.memory.measure.readings import own_rss
from tfpipe.memory.measure.recording import Findings, Recorder
from tfpipe.memory.measure.tensorflow_internals import running_tensorflow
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
_SPIED_SECONDS = 5
# A cache of unknown length draws no warning until the process has taken this much of its memory limit.
_SHARE_OF_LIMIT = 0.75


class Watcher:
    """Call `step` after each step. With a `path`, the recording is appended to that file as it goes.

    A tf.data cache that is filling draws no warning, nor does any growth in the first `warm_up_steps`.
    """

    _signs: Signs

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
        self._iterators: list[weakref.ref[object]] = []
        # The step at which a cache was last seen filling.
        self._filled_at = self._next_search = 0
        self._spy: CallSpy | None = None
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
        if self._spy:
            with self._failing_quietly():
                self._spy.stop()
                self._give_the_line()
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
            self._give_the_line()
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
        recording = recorder.recording
        first = recording.readings[0].step or 0
        if self._step - first < self._warm_up_steps and not recording.findings.filling:
            # So that the recording of a run that ends this early is not judged a leak either.
            recorder.add(Findings(filling=f"A cache is expected to fill in the first {self._warm_up_steps:,} steps."))
        growth = measure_growth(
            [each for each in recording.readings if (each.step or 0) - first >= self._warm_up_steps]
        )
        if growth is None:
            return False
        if growth.leaking and (cache := self._find_filling_cache(growth, self._step - first + 1)):
            self._filled_at = self._step
            # Nothing says how far a cache of unknown length will grow.
            is_short_of_room = recording.readings[-1].held > _SHARE_OF_LIMIT * recording.header.memory_limit
            if (cache := cache._replace(hit_memory_cap=is_short_of_room)) != recording.findings:
                recorder.add(cache)
            if is_short_of_room and not cache.will_fit:
                self._warn(recorder)
        elif recording.findings.filling and (growth.readings[0].step or 0) > self._filled_at:
            recorder.add(Findings())
        return growth.is_worrying and not recording.findings.filling

    def _find_filling_cache(self, leak: Growth, steps_done: int) -> Findings | None:
        if steps_done >= self._next_search and running_tensorflow():
            # A search of all objects takes a tenth of a second, so they get ever rarer.
            self._next_search = 2 * steps_done
            self._iterators = list(map(weakref.ref, find_iterators(tracked_objects_but_tuples())))
        return find_filling_cache([iterator() for iterator in self._iterators], leak, steps_done)

    def _follow_up(self, recorder: Recorder) -> None:
        """The kind and the cause of a leak lie in the difference between two censuses."""
        steps_done = self._step - (recorder.recording.readings[0].step or 0)
        if self._suspected_after is None and steps_done >= self._next_suspicion:
            # False suspicions get ever rarer, which bounds what their censuses cost.
            self._suspected_after, self._next_suspicion = steps_done, 2 * steps_done
            self._signs = self._take_census(recorder, steps_done)
        elif self._suspected_after is not None and steps_done >= _CONFIRMATION * self._suspected_after:
            self._suspected_after = None
            cause, findings = self._take_census(recorder, steps_done).explain(self._signs)
            recorder.add(findings)
            self._warn(recorder, cause)

    def _take_census(self, recorder: Recorder, steps_done: int) -> Signs:
        found = live_objects()
        signs = Signs(found, steps_done)
        recorder.count_objects(self._step, self._epoch, found)
        return signs

    def _warn(self, recorder: Recorder, cause: Cause | None = None) -> None:
        if (report := judge(recorder.recording)).verdict == "leak":
            self._has_warned = True
            doubt = "" if cause else "\n  A buffer that is still filling looks the same, and will level off."
            _logger.warning("%s%s", report, doubt)
            self._spy = CallSpy(makers_of(cause), seconds=_SPIED_SECONDS)

    def _give_the_line(self) -> None:
        """Once the loop has set the leak's cause off again."""
        if self._recorder and self._spy and not self._spy.is_on:
            line, self._spy = self._spy.line, None
            if line:
                self._recorder.add(self._recorder.recording.findings._replace(line=line))
                _logger.warning("The leak is made at %s", line)

    @contextlib.contextmanager
    def _failing_quietly(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._rss_due = math.inf
            _logger.warning("Memory is no longer watched: %s", error)
