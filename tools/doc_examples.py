"""The examples in the manual's pages, for the tests and the install check to run."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
TUTORIAL = ROOT / "docs/tutorial.md"


def blocks(page: Path, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page: Path) -> list[list[str]]:
    """The words after `tfpipe` in each line of the page's `sh` blocks that runs it."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    words = [shlex.split(line, comments=True) for line in lines if "tfpipe " in line]
    return [[word for word in line[line.index("tfpipe") + 1 :] if word != "&"] for line in words if "tfpipe" in line]


def tutorial_commands() -> list[list[str]]:
    """With two small steps in place of the half hour."""
    brief = {"--minutes": ["--batch-size", "2", "--max-steps"], "30": ["2"]}
    return [[new for word in words for new in brief.get(word, [word])] for words in commands(TUTORIAL)]
