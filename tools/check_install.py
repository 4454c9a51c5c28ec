"""Installs tfpipe as a user would, into a clean environment for each Python, and runs it there. Linux only.

    python -m tools.check_install wheel:python3.14 git:python3.14

`wheel` builds the checkout; `git` installs its last commit. `detect`, `run` and the tutorial then run with no network,
from a folder that has a `models/` and a `tools/` of its own, with the environment read-only. `detect` also runs with no
folder at all that Numba could cache in.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tools.doc_examples import ROOT, TUTORIAL, blocks, tutorial_commands


def install(source: str, python: str, environment: Path) -> None:
    subprocess.run([python, "-m", "venv", environment], check=True)
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", environment, ROOT], check=True)
        (requirement,) = map(str, environment.glob("*.whl"))
    subprocess.run([environment / "bin/pip", "install", "-q", "--only-binary", ":all:", requirement], check=True)


def run_confined(words: list[str], environment: Path, work: Path, home: Path) -> None:
    script = 'mount --bind -o ro "$0" "$0" && ! touch "$0/probe" 2>/dev/null && exec "$@"'
    confined = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", script, environment, *words]
    variables = {"PATH": f"{environment}/bin:{os.defpath}", "HOME": str(home)}
    started = time.monotonic()
    done = subprocess.run(confined, cwd=work, env=variables, capture_output=True, text=True)
    print(f"  {time.monotonic() - started:5.1f} s  {shlex.join(words).splitlines()[0]}", flush=True)
    if done.returncode:
        sys.exit(f"It exited with {done.returncode}:\n{done.stdout}{done.stderr}")


def check(source: str, python: str, folder: Path) -> None:
    environment, work, home = folder / "environment", folder / "work", folder / "home"
    install(source, python, environment)
    home.mkdir()
    for name in ("models", "tools"):
        (work / name).mkdir(parents=True)
        (work / name / "__init__.py").write_text("raise ImportError('this belongs to the user')")
    steps = [
        ["python", "-c", blocks(TUTORIAL, "python")[0]],
        *(["tfpipe", *words] for words in tutorial_commands()),
        ["python", "-m", "tfpipe", "run", "--count", "20", "--max-steps", "2"],
    ]
    for words in steps:
        run_confined(words, environment, work, home)
    run_confined(["tfpipe", "detect", "receipts/test"], environment, work, home=environment)
    if not any(result.stat().st_size for result in work.glob("data/detections/res_*.txt")):
        sys.exit("detect found no text.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("installs", nargs="+", metavar="wheel:PYTHON|git:PYTHON")
    for wanted in parser.parse_args().installs:
        source, _, python = wanted.partition(":")
        if source not in ("wheel", "git") or not python:
            parser.error(f"{wanted} is neither wheel:PYTHON nor git:PYTHON")
        print(wanted, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            check(source, python, Path(folder))
    print("All of them work.")


if __name__ == "__main__":
    main()
