import shutil
import subprocess
import sys

from tfpipe._common import jit


def test_a_function_with_nowhere_to_be_cached_is_still_compiled():
    names = {}
    exec("def doubled(number): return 2 * number", names)
    doubled = jit.compiled(names["doubled"])
    assert doubled(21) == 42
    assert doubled.signatures


def test_an_edit_to_a_function_in_another_file_reaches_the_cached_code_that_calls_it(tmp_path):
    root = tmp_path / "tfpipe"
    for package in ("_common", "kernels"):
        (root / package).mkdir(parents=True)
    (root / "__init__.py").touch()
    shutil.copy(jit.__file__, root / "_common")
    header = "from tfpipe._common.jit import compiled\n"
    (root / "kernels/outer.py").write_text(f"{header}from .inner import inner\n@compiled\ndef outer(): return inner()")
    script = f"""if True:
        import pathlib, sys
        for number in (1, 1, 22):
            source = {header!r} + f"@compiled\\ndef inner(): return {{number}}"
            pathlib.Path("tfpipe/kernels/inner.py").write_text(source)
            from tfpipe.kernels.outer import outer
            print(outer(), outer.stats.cache_hits.total())
            for name in [name for name in sys.modules if name.startswith("tfpipe")]:
                del sys.modules[name]
    """
    done = subprocess.run([sys.executable, "-B", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["1 0", "1 1", "22 0"], done.stderr
