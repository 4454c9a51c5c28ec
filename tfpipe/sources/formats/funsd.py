"""FUNSD: a JSON file for each image, whose `form` lists fields, each with its `words`."""

from pathlib import Path
from typing import Any

from tfpipe.sources.parsing.label_file import read_json
from tfpipe.sources.parsing.page import Page, Shape, indexed
from tfpipe.sources.parsing.shapes import described, numbers, rectangle


def read(file: Path) -> list[Page]:
    words = []
    for where, field in indexed("form", read_json(file)["form"]):
        words += indexed(f"{where}.words", field["words"]) or [(where, field)]
    return [Page(file).with_shapes(words, _read_word)]


def _read_word(word: Any) -> Shape:
    shape = described(rectangle(*numbers(word["box"], 4)), word)
    # Signatures and stamps that could not be read have a box and no text.
    return shape if shape.text.strip() else shape._replace(ignore=True)
