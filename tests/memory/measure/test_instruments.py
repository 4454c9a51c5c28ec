"""The instruments, on allocations of known size."""

import collections
import ctypes
import gc
import mmap
import subprocess
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from tfpipe.memory.locate.holders import find_bound, find_chain
from tfpipe.memory.measure import readings
from tfpipe.memory.measure.objects import count_objects, live_objects
from tfpipe.memory.measure.readings import read_from_inside, read_from_outside
from tfpipe.memory.measure.recording import Recorder

MIB = 1 << 20

pytestmark = pytest.mark.usefixtures("few_objects")


@pytest.mark.skipif(readings.read_heap() is None, reason="needs glibc's malloc")
def test_the_heap_reading_follows_malloc_and_free():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    before = readings.read_heap().live
    block = libc.malloc(200 * MIB)
    during = readings.read_heap().live
    libc.free(ctypes.c_void_p(block))
    assert during - before == pytest.approx(200 * MIB, rel=0.1)
    assert during - readings.read_heap().live == pytest.approx(200 * MIB, rel=0.1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_mapped_file_is_in_rss_but_is_not_held(tmp_path):
    (tmp_path / "file").write_bytes(bytes(64 * MIB))
    with (tmp_path / "file").open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as pages:
        before = read_from_outside(psutil.Process(), 0)
        assert pages.find(b"x") == -1
        after = read_from_outside(psutil.Process(), 0)
    assert (after.rss - after.held) - (before.rss - before.held) > 48 * MIB


def test_children_count():
    code = "import sys; kept = b'x' * (80 << 20); print(flush=True); sys.stdin.read()"
    before = read_from_inside(0, 0, None)
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        assert read_from_inside(0, 0, None).held - before.held > 64 * MIB


def test_gpu_memory_is_asked_of_a_framework_that_has_started(monkeypatch):
    cuda = SimpleNamespace(is_initialized=lambda: True, device_count=lambda: 2, memory_allocated=[5, 7].__getitem__)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    started = read_from_inside(0, 0, None).gpu
    cuda.is_initialized = lambda: False
    assert started - (read_from_inside(0, 0, None).gpu or 0) == 12


def test_a_census_weighs_what_the_collector_does_not_track():
    before = count_objects(live_objects(), [])
    kept = [{0: (bytes(MIB),)}, {"k" * 2 * MIB: 0}, np.ones(3 * MIB, np.uint8)[:1]]
    grown = count_objects(live_objects(), []).sizes - before.sizes
    assert [round(grown[name] / MIB) for name in ("bytes", "str", "ndarray")] == [1, 2, len(kept)]


def test_a_census_does_not_break_a_tuple_that_another_thread_is_building():
    half_built, counted, built = threading.Event(), threading.Event(), []

    def numbers():
        yield 0
        half_built.set()
        counted.wait()
        yield from range(1, 50)

    thread = threading.Thread(target=lambda: built.append(tuple(numbers())))
    thread.start()
    half_built.wait()
    found = live_objects()
    counted.set()
    thread.join()
    assert found
    assert built == [tuple(range(50))]


def test_a_census_keeps_nothing_alive():
    """A prefetching iterator that outlives its loop can hang the process at exit."""
    dropped = threading.Event()
    is_alive = weakref.ref(dropped)
    gc.disable()
    try:
        Recorder("run", None).count_objects(0, 0)
        del dropped
        assert is_alive() is None
    finally:
        gc.enable()


def test_the_recorder_keeps_a_bounded_spread_of_readings(recording_of):
    recorder = Recorder("run", None)
    for reading in recording_of(points=2000).readings:
        recorder.add(reading)
    steps = [reading.step for reading in recorder.recording.readings]
    assert len(steps) <= 600
    assert (steps[0], steps[-1]) == (0, 10_000)
    assert max(np.diff(steps)) <= 50


def test_a_chain_names_attributes_keys_and_closures(no_modules):
    def make():
        logger = SimpleNamespace(history={"images": [bytearray(10) for _ in range(3)]})
        return lambda: logger

    function = make()
    text, _ = find_chain(function().history["images"], {"root": function})
    assert text == "root -> logger: SimpleNamespace -> history: dict of 1 -> 'images': list of 3 -> bytearray"


def test_a_long_linked_list_is_counted_whole_and_its_chain_is_cut_short(no_modules):
    last = head = bytearray(1)
    for _ in range(50_000):
        head = (head,)
    holder = [head]
    assert any(each is last for each in live_objects())
    text, _ = find_chain([last], {"root": holder})
    assert text == f"root{' -> tuple' * 7} -> ... -> bytearray"


def test_only_a_container_with_room_left_is_filling():
    assert find_bound([[], collections.deque([1], maxlen=5)]) == ("deque", 1, 5)
    assert find_bound([collections.deque([1], maxlen=1), collections.deque([1])]) is None
