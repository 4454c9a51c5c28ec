"""Which format a source is in, and which of its files hold labels."""

import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tfpipe.errors import InputError
from tfpipe.sources.formats.table import (
    FORMATS,
    LABEL_SUFFIXES,
    TEXT_SUFFIXES,
    WITH_IMAGES,
    Format,
    format_named,
    label_suffix,
)
from tfpipe.sources.label_file import with_plain_line_ends
from tfpipe.sources.problems import printable
from tfpipe.sources.rows import filled_lines, parse_row

_START_BYTES = 64 * 1024
_LINES_IN_ALL, _LEAST_LINES_A_FILE = 2_000, 2
_POLYGON_SHARE = 0.2

# A line of one of these can look like a line of another, so only all the files together can tell them apart.
_CORNER_LISTS = ("polygons", "mlt", "dota", "rctw", "icdar2015", "icdar2013")


class Recognised(NamedTuple):
    format: Format
    files: list[Path]
    unsure: list[Path]
    """Files with the format's suffix that look like no labels: empty or broken ones, or notes."""


def recognise(files: list[Path], name: str | None, source: Path) -> Recognised:
    lines_a_file = max(_LEAST_LINES_A_FILE, _LINES_IN_ALL // max(len(files), 1))
    votes = {file: _votes(file, lines_a_file) for file in files}
    families: dict[str, list[Path]] = {}
    for file, of_file in votes.items():
        if of_file:
            families.setdefault(_family(max(of_file, key=of_file.__getitem__)), []).append(file)
    format = format_named(name) if name else _choose(families, votes, source)
    fitting = [file for file in files if label_suffix(file) in format.suffixes or file == source]
    if own := families.get(_family(format.name)):
        return Recognised(format, own, [file for file in fitting if not votes[file]])
    if format.holds_images or (name and (source.is_file() or not format.one_file_an_image)):
        return Recognised(format, fitting, [])
    return Recognised(format, [], fitting)


def _votes(file: Path, most_lines: int) -> Counter[str]:
    """For each format, how much of the file's start looks like it."""
    suffix = label_suffix(file)
    if suffix in WITH_IMAGES:
        return Counter()
    formats = [format for format in FORMATS if suffix in format.suffixes or suffix not in LABEL_SUFFIXES]
    try:
        with file.open("rb") as opened:
            start = opened.read(_START_BYTES)
    except OSError:
        return Counter()
    # Leniently, so that a file in another encoding is still taken for labels, and then refused for its encoding.
    text = start.replace(b"\0", b"").decode(errors="ignore")
    if marked := next((format for format in formats if format.mark and re.search(format.mark, text)), None):
        return Counter([marked.name])
    votes: Counter[str] = Counter()
    if suffix in TEXT_SUFFIXES or suffix not in LABEL_SUFFIXES:
        rows = (parse_row(line) for _, line in islice(filled_lines(with_plain_line_ends(text)), most_lines))
        for row in rows:
            if claimant := next((format for format in formats if format.claims and format.claims(row)), None):
                votes[claimant.name] += 1
    return votes


def _family(name: str) -> str:
    return "corner lists" if name in _CORNER_LISTS else name


def _choose(families: dict[str, list[Path]], votes: dict[Path, Counter[str]], source: Path) -> Format:
    candidates: dict[str, Path] = {}
    for files in families.values():
        total: Counter[str] = Counter()
        for file in files:
            total.update(votes[file])
        for name in _possible_names(total):
            candidates[name] = next((file for file in files if votes[file][name]), files[0])
    # A PDF among other labels is a paper or a licence, so it counts only where there are none.
    candidates = candidates or {
        WITH_IMAGES[suffix].name: file for file in votes if (suffix := label_suffix(file)) in WITH_IMAGES
    }
    if len(candidates) > 1:
        named = " or ".join(f"{name} (as {file} is)" for name, file in candidates.items())
        raise InputError(printable(f"{source}: the labels could be {named}; choose with --format."))
    # With nothing to go by, reading the files as the commonest format gives an error for each line.
    return format_named(next(iter(candidates), "icdar2015"))


def _possible_names(votes: Counter[str]) -> list[str]:
    likeliest = max(votes, key=votes.__getitem__)
    if likeliest not in _CORNER_LISTS:
        return [likeliest]
    # A text may end or start as a flag does, but hardly on most lines. Between most and all, nobody can tell.
    if likeliest in ("dota", "rctw"):
        return [likeliest] if votes[likeliest] == votes.total() else [likeliest, "icdar2015"]
    quads = "mlt" if votes["mlt"] > votes["icdar2015"] else "icdar2015"
    if votes["polygons"]:
        is_sure = votes["polygons"] >= _POLYGON_SHARE * votes.total() or not votes[quads]
        return ["polygons"] if is_sure else [quads, "polygons"]
    return [quads if votes.total() > votes["icdar2013"] else "icdar2013"]
