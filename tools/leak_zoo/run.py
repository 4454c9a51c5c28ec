"""Runs the zoo through `tfpipe memory check`, one process at a time, and counts the right answers.

python tools/leak_zoo/run.py [--rounds 5] [--out DIR] [WORD...]     WORD picks the cases whose file or name has it
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from cases import CASES, Case


def run_case(case: Case, out: Path | None = None) -> tuple[dict, float]:
    """The command's JSON and its seconds, start-up included."""
    command = [sys.executable, "-m", "tfpipe", "memory", "check", case.target, "--json"]
    started = time.monotonic()
    done = subprocess.run([*command, *(["--out", str(out)] if out else [])], capture_output=True, text=True)
    if done.returncode not in (0, 1, 3):
        raise RuntimeError(f"{case.function} exited with {done.returncode}:\n{done.stderr}")
    return json.loads(done.stdout), time.monotonic() - started


def pick(words: list[str]) -> list[Case]:
    return [case for case in CASES if not words or any(word in f"{case.file}:{case.function}" for word in words)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--out", type=Path, help="keep each case's recordings and page here")
    options = parser.parse_args()
    results = []
    for _ in range(options.rounds):
        for case in pick(options.words):
            report, seconds = run_case(case, options.out and options.out / case.function)
            results.append((case.is_answered_by(report), seconds))
            told = [report["verdict"], report["kind"], report["stage"], report["cause"]]
            told += [note["topic"] for note in report["notes"]]
            mark = "right" if results[-1][0] else "WRONG"
            print(f"{mark} {case.function:<32}{seconds:5.1f} s  {'; '.join(filter(None, told))}", flush=True)
    right = sum(is_right for is_right, _ in results)
    print(f"{right} of {len(results)} right; the slowest took {max((s for _, s in results), default=0):.0f} s")
    return int(right < len(results) or not results)


if __name__ == "__main__":
    sys.exit(main())
