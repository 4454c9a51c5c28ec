import os
import subprocess
import sys

import PIL.Image
import pytest

import tfpipe
from tfpipe.cli.app import _COMMANDS

HEAVY = {"tensorflow", "keras", "jax", "onnxruntime", "numba", "cv2", "numpy", "matplotlib"}


def modules_loaded_by(code, **options):
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules))\n"
    result = subprocess.run(
        [sys.executable, "-c", listing + code], capture_output=True, text=True, check=True, **options
    )
    assert "Traceback" not in result.stderr
    return set(result.stdout.splitlines()[-1].split())


def test_importing_and_help_load_no_heavy_library_and_change_nothing():
    code = """
import os
before = dict(os.environ)
from tfpipe.cli.app import main
assert os.environ == before
main(["--help"])
"""
    assert not modules_loaded_by(code) & HEAVY


def test_detect_loads_no_training_framework_and_turns_telemetry_off_first(tmp_path):
    PIL.Image.new("RGB", (40, 40)).save(tmp_path / "a.png")
    code = """
import os
def watch(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
sys.addaudithook(watch)
from tfpipe.cli.app import main
main(["detect", "a.png"])
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    loaded = modules_loaded_by(code, cwd=tmp_path, env=environment)
    assert "onnxruntime" in loaded
    assert not loaded & {"tensorflow", "keras", "jax"}
    assert (tmp_path / "data/detections/res_a.txt").exists()


@pytest.mark.parametrize("name", [name.replace("_", "-") for name in _COMMANDS if name != "memory"])
def test_every_command_has_help_and_json(cli, name):
    assert "--json" in cli(name, "--help").stdout


def test_a_mistake_is_one_line_exit_2_and_still_json(cli, tmp_path):
    result = cli("evaluate", tmp_path / "absent", "--json")
    assert result.exit_code == 2
    assert result.stderr == f"error: {result.json['error']}\n"
    assert "absent" in result.stderr


def test_every_public_name_exists():
    assert all(getattr(tfpipe, name) for name in dir(tfpipe))
    assert all(getattr(package, name) for package in (tfpipe.estimator, tfpipe.memory) for name in dir(package))
    assert not hasattr(tfpipe, "misspelt")


@pytest.mark.parametrize("words", [["detect", "a.png", "--drwa"], ["evaluate"], ["detcet"], ["run", "--count", "x"]])
def test_a_mistyped_command_line_is_still_json(cli, words):
    result = cli(*words, "--json")
    assert result.exit_code == 2
    assert result.json["error"] in result.stderr


def test_no_arguments_show_the_help(cli):
    result = cli()
    assert "gen-data" in result.stdout + result.stderr


def test_looking_at_data_loads_no_framework(tmp_path):
    PIL.Image.new("RGB", (40, 40)).save(tmp_path / "a.png")
    (tmp_path / "a.txt").write_text("4,4,30,4,30,20,4,20,word")
    tfpipe.write([{"x": 1}], tmp_path / "rows")
    code = """
from tfpipe.cli.app import main
for words in (["inspect", "rows"], ["verify", "rows"], ["audit", "."]):
    try:
        main(words)
    except SystemExit as stopped:
        assert not stopped.code
"""
    assert not modules_loaded_by(code, cwd=tmp_path) & {"tensorflow", "keras", "jax", "onnxruntime"}


@pytest.mark.parametrize(("name", "exit_code"), [("rows", 0), ("absent", 2)])
def test_a_reader_that_has_gone_does_not_change_the_exit_code(tmp_path, name, exit_code):
    tfpipe.write([{"x": 1}], tmp_path / "rows")
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    with os.fdopen(writing_end, "wb") as pipe:
        done = subprocess.run([sys.executable, "-m", "tfpipe", "verify", tmp_path / name], stdout=pipe, stderr=pipe)
    assert done.returncode == exit_code
