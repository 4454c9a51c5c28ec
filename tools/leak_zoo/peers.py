"""What Memray and plain objgraph show on the leak zoo, beside tfpipe's verdict. Needs `pip install memray`.

python tools/leak_zoo/run.py --out DIR && python tools/leak_zoo/peers.py DIR

Neither peer gives a verdict or knows when to stop. Each is given the later half of as many steps as tfpipe ran,
which spares it every warm-up, and is read by a fixed rule.
"""

import argparse
import concurrent.futures
import gc
import multiprocessing
import tempfile
from collections import Counter
from pathlib import Path

import memray
import objgraph
from cases import CASES

from tfpipe.memory.judge.verdict import judge
from tfpipe.memory.measure.recording import FILE_NAME, load_recording
from tfpipe.memory.target import Target
from tfpipe.memory.trial import Steps

LEAST_BYTES, LEAST_OBJECTS = 256 << 10, 50


def look(target: str, step_count: int) -> tuple[str | None, str | None]:
    """(The function with the most bytes that Memray saw unfreed, the type that objgraph saw grow most), if enough."""
    steps = Steps(Target(target), target)

    def run_to(step: int) -> None:
        while steps.step < step:
            steps.advance()
        gc.collect()

    run_to(step_count // 2)
    before = Counter(objgraph.typestats())
    with tempfile.TemporaryDirectory() as folder:
        # Memray's own advice for leaks: without Python's allocators, small objects are blamed on whoever got the arena.
        with memray.Tracker(Path(folder, "capture"), trace_python_allocators=True):
            run_to(step_count)
        grown = Counter(objgraph.typestats()) - before
        unfreed = Counter()
        for record in memray.FileReader(Path(folder, "capture")).get_leaked_allocation_records():
            unfreed[next((name for name, _, _ in record.stack_trace()), "no Python frame")] += record.size
    steps.close()
    by_memray = [f"{size / 2**20:.1f} MiB in `{name}`" for name, size in unfreed.most_common(1) if size >= LEAST_BYTES]
    by_objgraph = [f"`{name}` +{count:,}" for name, count in grown.most_common(1) if count >= LEAST_OBJECTS]
    return next(iter(by_memray), None), next(iter(by_objgraph), None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zoo", type=Path, help="the --out of a run of the zoo")
    folder = parser.parse_args().zoo
    print("| Case | Planted | tfpipe | Memray | objgraph |\n|---|---|---|---|---|")
    alarms, cases = Counter(), [case for case in CASES if (folder / case.function).exists()]
    for case in cases:
        report = judge(load_recording(folder / case.function / FILE_NAME))
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            by_memray, by_objgraph = pool.submit(look, case.target, report.steps).result()
        ours = ", ".join(filter(None, (report.verdict, report.kind)))
        cells = (f"`{case.function}`", case.kind or "clean", ours, by_memray or "nothing", by_objgraph or "nothing")
        print(f"| {' | '.join(cells)} |", flush=True)
        for tool, alarm in {"tfpipe": report.exit_code, "Memray": by_memray, "objgraph": by_objgraph}.items():
            alarms[tool, bool(case.kind)] += bool(alarm)
    leaks = sum(bool(case.kind) for case in cases)
    for tool in ("tfpipe", "Memray", "objgraph"):
        print(
            f"{tool}: {alarms[tool, True]} of {leaks} leaks, {alarms[tool, False]} of {len(cases) - leaks} clean cases"
        )


if __name__ == "__main__":
    main()
