"""A label file's bytes as text, JSON or XML, within the limits."""

import json
import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from tfpipe.files import PathLike
from tfpipe.sources.limits import MAX_LABEL_BYTES
from tfpipe.sources.problems import FileError

_LINE_BREAK = re.compile(r"\r\n?")
_LINE_ATTRIBUTE = " line"  # With a space, so that no real attribute can have the name.


def read_bytes(file: Path, limit: int = MAX_LABEL_BYTES) -> bytes:
    try:
        check_size(file.stat().st_size, file, limit)
        return file.read_bytes()
    except OSError as error:
        raise FileError("unreadable-file", file, None, f"cannot be opened ({error.strerror}).") from None


def check_size(size: int, file: PathLike, limit: int) -> None:
    if size > limit:
        message = f"has {size:,} bytes, over the limit of {limit >> 20} MiB for such a label file; split it."
        raise FileError("over-limit", file, None, message)


def decode(content: bytes, file: PathLike) -> str:
    """UTF-8, with or without a byte-order mark."""
    remedy = "it is not UTF-8 text (UTF-16 and Windows code pages are not read); save it with the encoding UTF-8."
    if b"\0" in content:
        raise FileError("encoding", file, None, f"holds zero bytes, so {remedy}")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FileError("encoding", file, line, f"holds the byte {error.object[error.start]:#x}, so {remedy}") from None


def with_plain_line_ends(text: str) -> str:
    """`str.splitlines` would also break a line at characters that a transcription can hold."""
    return _LINE_BREAK.sub("\n", text)


def read_text(file: Path, limit: int = MAX_LABEL_BYTES) -> str:
    return with_plain_line_ends(decode(read_bytes(file, limit), file))


def read_json(file: Path) -> Any:
    try:
        return json.loads(read_text(file))
    except json.JSONDecodeError as error:
        message = f"is not valid JSON at column {error.colno} ({error.msg}); mend it or export it again."
        raise FileError("syntax", file, error.lineno, message) from None
    except RecursionError:
        message = "is nested more deeply than the recursion limit allows, as no labels are; export it again."
        raise FileError("syntax", file, None, message) from None


def read_xml(file: Path, limit: int = MAX_LABEL_BYTES) -> Element:
    """Through expat itself, since ElementTree's parser neither refuses entities nor tells lines."""
    builder, parser = TreeBuilder(), expat.ParserCreate()

    def start(tag: str, attributes: dict[str, str]) -> None:
        builder.start(tag, attributes | {_LINE_ATTRIBUTE: str(parser.CurrentLineNumber)})

    def refuse_entity(name: str, *_: object) -> None:
        message = f"uses the XML entity {name!r}, and entities are never expanded; write its text in its place."
        raise FileError("xml-entity", file, parser.CurrentLineNumber, message)

    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, builder.end, builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(read_bytes(file, limit), True)
    except expat.ExpatError as error:
        finding = f"is not valid XML at column {error.offset + 1} ({expat.ErrorString(error.code)})"
        raise FileError("syntax", file, error.lineno, f"{finding}; mend it, or save it again as UTF-8.") from None
    return builder.close()


def line_of(element: Element) -> int:
    return int(element.attrib[_LINE_ATTRIBUTE])
