"""Each page's `python` blocks run in order, in a folder that holds only `photos` and `data/examples`.

Those marked `py` are not run.
"""

import re
import shutil
from pathlib import Path

import PIL.Image
import pytest
import typer

from tfpipe.cli.app import _build_app
from tools.doc_examples import ROOT, TUTORIAL, blocks, commands, tutorial_commands

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("models/*/*.md")])


def examples(page):
    return blocks(page, "python") if page != TUTORIAL else []


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
@pytest.mark.usefixtures("few_objects")
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    PIL.Image.new("RGB", (64, 48)).save("photos/photo.jpg")
    Path("photos/photo.txt").write_text("4,4,60,4,60,20,4,20,word")
    shutil.copytree(ROOT / "data/examples", "data/examples")
    names = {"__name__": "example"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands(page)], ids=lambda page: str(page.relative_to(ROOT))
)
def test_the_commands_have_the_options_that_are_shown(page):
    for words in commands(page):
        command = typer.main.get_command(_build_app())
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        context = command.make_context("tfpipe", words)
        assert not context.args or context.params["runner"], words


def test_the_tutorial_runs_on_synthetic_receipts(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks(TUTORIAL, "python")[0], {})
    for words in tutorial_commands():
        result = cli(*words)
        assert result.exit_code == 0, result.stderr
    assert list(Path("data/prices").glob("*.crops/*.png"))
    assert Path("data/receipts.int8.onnx").exists()
