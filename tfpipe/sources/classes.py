"""Which classes are text, and which flags nobody understood."""

import difflib
from collections import Counter
from collections.abc import Collection, Iterator

from tfpipe._common.files import PathLike
from tfpipe.errors import InputError
from tfpipe.sources.parsing.page import Page
from tfpipe.sources.parsing.shapes import means_illegible
from tfpipe.sources.problems import Problem, printable, quoted, warning

type Classes = str | Collection[str] | None

_MOST_CLASSES = 100
"""Where a box's name may be its class or its text, more different names than this are texts."""
_EXAMPLES = 10


class ClassChoice:
    """Takes the boxes of other classes off each page, and at the end says what it met."""

    def __init__(self, chosen: Classes) -> None:
        self._chosen = {_key(name): name for name in ([chosen] if isinstance(chosen, str) else chosen or ())}
        self._classes: Counter[str] = Counter()
        self._flags: Counter[str] = Counter()
        self._may_be_texts = False

    def apply(self, page: Page) -> None:
        for shape in page.shapes:
            if shape.category and (self._chosen or not shape.ignore):
                self._classes[shape.category] += 1
                self._may_be_texts |= shape.category == shape.text
            if shape.unknown_flags and not shape.ignore and self._keeps(shape.category):
                self._flags.update(shape.unknown_flags)
        if self._chosen:
            kept = [box for box, shape in enumerate(page.shapes) if self._keeps(shape.category)]
            page.shapes, page.places = [page.shapes[box] for box in kept], [page.places[box] for box in kept]

    def problems(self, source: PathLike) -> Iterator[Problem]:
        if self._chosen:
            yield from self._absent_classes(source)
        elif len(self._classes) > 1 and not (self._may_be_texts and len(self._classes) > _MOST_CLASSES):
            finding = f"boxes of all {len(self._classes)} classes are read as text: {_with_counts(self._classes)}"
            yield warning("several-classes", source, None, f"{finding}; if only some are, name them with --class.")
        if self._flags:
            finding = f"these flags are not understood, so their boxes are read as text: {_with_counts(self._flags)}"
            yield warning("unknown-flags", source, None, f"{finding}; to ignore the boxes, name the flag 'ignore'.")

    def _keeps(self, category: str) -> bool:
        return not (self._chosen and category) or _key(category) in self._chosen or means_illegible(category)

    def _absent_classes(self, source: PathLike) -> Iterator[Problem]:
        """A misspelt class would have its text taught as background, but a small split may just lack one."""
        present = set(map(_key, self._classes))
        absent, others = [key for key in self._chosen if key not in present], present - self._chosen.keys()
        if not absent:
            return
        finding = f"no box has the class {' or '.join(quoted(self._chosen[key]) for key in absent)}"
        if not present:
            yield warning("absent-class", source, None, f"{finding} or any other, so all boxes are read as text.")
            return
        finding += f"; the classes are {_with_counts(self._classes)}."
        if len(absent) == len(self._chosen) or any(difflib.get_close_matches(key, others, 1, 0.7) for key in absent):
            raise InputError(printable(f"{source}: {finding}"))
        yield warning("absent-class", source, None, finding)


def _key(name: object) -> str:
    """YOLO's classes are numbers, which a caller may give as such."""
    return str(name).strip().casefold()


def _with_counts(counts: Counter[str]) -> str:
    named = ", ".join(f"{quoted(name)} ({count:,})" for name, count in counts.most_common(_EXAMPLES))
    return named + (", ..." if len(counts) > _EXAMPLES else "")
