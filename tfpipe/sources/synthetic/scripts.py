"""Writing systems: words in each, invented or the user's own, and the fonts that can draw them."""

import collections
import functools
import logging
import string
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

from tfpipe.errors import InputError
from tfpipe.sources.synthetic import words
from tfpipe.sources.synthetic.fonts import bundled_fonts, can_shape, load_font

_logger = logging.getLogger(__name__)

MAX_WORDS_BYTES = 20_000_000
_MAX_WORD_LETTERS = 48
_TESTED_LETTERS = 24
_JOINING = ("ARABIC", "SYRIAC", "NKO", "MONGOLIAN")
_ENGLISH_SHARE = 70
_WORDS, _SHAPED_WORDS = 2000, 150
"""How many are invented in an alphabet. A shaped word is rendered whole, so those must repeat to be quick."""


class Script(NamedTuple):
    word: Callable[[Random], str]
    fonts: Sequence[Path]
    share: float
    is_english: bool = False


def _range(first: int, last: int) -> str:
    return "".join(chr(code) for code in range(first, last + 1) if unicodedata.category(chr(code)) != "Cn")


def _everyday(encoding: str, first_row: int, last_row: int) -> str:
    """The national standards of East Asia list the characters in everyday use first, in rows of 94.

    A tenth of them shows the shapes as well as all would, and each glyph is then rendered once for many scenes.
    """
    codes = (bytes((row, column)) for row in range(first_row, last_row + 1) for column in range(0xA1, 0xFF))
    return b"".join(codes).decode(encoding)[::10]


class _Alphabet(NamedTuple):
    letters: str
    share: float
    lengths: tuple[int, int] = (2, 9)
    signs: str = ""
    """Vowel signs, of which a letter may carry one."""

    def word(self, rng: Random) -> str:
        letters = rng.choices(self.letters, k=round(rng.triangular(*self.lengths, self.lengths[0] + 1)))
        return "".join(
            letter + rng.choice(self.signs) * rng.randrange(2) if self.signs else letter for letter in letters
        )


@functools.cache
def _alphabets() -> tuple[_Alphabet, ...]:
    return (
        _Alphabet(_everyday("gb2312", 0xB0, 0xD6), 18, (1, 12)),
        _Alphabet(_range(0x3042, 0x3093) * 3 + _range(0x30A2, 0x30F3) * 2 + _everyday("euc_jp", 0xB0, 0xCE), 3),
        _Alphabet(_everyday("euc_kr", 0xB0, 0xC8), 2.5, (1, 6)),
        _Alphabet(_range(0x430, 0x44F), 2),
        _Alphabet(_range(0x3B1, 0x3C9), 0.5),
        _Alphabet(_range(0x5D0, 0x5EA), 0.7),
        _Alphabet(_range(0x627, 0x63A) + _range(0x641, 0x64A) * 2, 3),
        _Alphabet(_range(0x915, 0x928) + _range(0x92A, 0x930), 2, (1, 6), _range(0x93E, 0x942) + "\u0947\u094b\u094d"),
        _Alphabet(_range(0x995, 0x9B9), 0.6, (1, 6), _range(0x9BE, 0x9C2)),
        _Alphabet(_range(0xB95, 0xBB5), 0.5, (2, 7), _range(0xBBE, 0xBC2)),
        _Alphabet(_range(0xE01, 0xE2E), 1.2, (3, 14), _range(0xE31, 0xE39)),
    )


@functools.lru_cache(maxsize=4096)
def needs_shaping(word: str) -> bool:
    """Whether its letters change shape or place with their neighbours, and so cannot be drawn one by one."""
    return not word.isascii() and any(
        unicodedata.category(letter)[0] == "M" or runs_leftwards(letter) or _script_name(letter) in _JOINING
        for letter in word
    )


def runs_leftwards(text: str) -> bool:
    return not text.isascii() and any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in text)


def read_words(path: Path) -> tuple[str, ...]:
    """What white space separates in a UTF-8 file: a list of words, or running text."""
    try:
        if path.stat().st_size > MAX_WORDS_BYTES:
            raise InputError(f"{path}: is over the limit of {MAX_WORDS_BYTES:,} bytes for a file of words.")
        text = unicodedata.normalize("NFC", path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        text = "\0"
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from None
    if "\0" in text:
        raise InputError(f"{path}: is not UTF-8 text; save it in that encoding.")
    # Chinese and Thai run on without spaces, for longer than any line has room for.
    found = tuple(
        word[start : start + _MAX_WORD_LETTERS]
        for word in text.split()
        for start in range(0, len(word), _MAX_WORD_LETTERS)
        if any(map(str.isalnum, word))
    )
    if not found:
        raise InputError(f"{path}: holds no word.")
    return found


def scripts_for(own_words: Sequence[str], own_fonts: Sequence[Path]) -> list[Script]:
    """The scripts of the user's words, as often as they occur there, or else English and invented words."""
    scripts = _own_scripts(own_words, own_fonts) if own_words else _invented_scripts(own_fonts)
    if unused := set(own_fonts).difference(*(script.fonts for script in scripts)):
        if len(unused) == len(set(own_fonts)):
            raise InputError(
                f"none of the {len(unused)} fonts, such as {min(unused)}, has the letters of the words; give other "
                "fonts, or words in their script with --words."
            )
        _logger.info("left out %d fonts that lack the letters of the words, such as %s", len(unused), min(unused).name)
    return scripts


def _invented_scripts(own_fonts: Sequence[Path]) -> list[Script]:
    scripts = [
        Script(words.english_word, _fonts_with(string.ascii_letters, own_fonts), _ENGLISH_SHARE, is_english=True)
    ]
    for alphabet in _alphabets():
        tested = alphabet.letters[:: -(-len(alphabet.letters) // _TESTED_LETTERS)] + alphabet.signs
        if (can_shape() or not needs_shaping(tested)) and (fonts := _fonts_with(tested, own_fonts)):
            rng = Random(alphabet.letters)
            invented = [alphabet.word(rng) for _ in range(_SHAPED_WORDS if needs_shaping(tested) else _WORDS)]
            scripts.append(Script(_one_of(invented), fonts, alphabet.share))
    return scripts


def _own_scripts(own_words: Sequence[str], own_fonts: Sequence[Path]) -> list[Script]:
    by_script = collections.defaultdict(list)
    for word in own_words:
        by_script[_script_name(next(filter(str.isalpha, word), "a"))].append(word)
    scripts = []
    for name, found in by_script.items():
        counts = collections.Counter(letter for letter in "".join(found) if unicodedata.category(letter)[0] in "LMN")
        tested = "".join(letter for letter, _ in counts.most_common(_TESTED_LETTERS))
        if needs_shaping(tested) and not can_shape():
            raise InputError(f"words such as {found[0]!r} need the FriBiDi library to be drawn; install libfribidi.")
        if fonts := _fonts_with(tested, own_fonts):
            scripts.append(Script(_one_of(found), fonts, len(found)))
        elif len(found) > len(own_words) / 100:
            raise InputError(f"no font has the letters of {name.title()} words such as {found[0]!r}; give --fonts.")
        else:
            _logger.warning("left out %d words that no font can draw, such as %r", len(found), found[0])
    return scripts


def _one_of(choices: Sequence[str]) -> Callable[[Random], str]:
    return functools.partial(Random.choice, seq=choices)


def _fonts_with(letters: str, own_fonts: Sequence[Path]) -> list[Path]:
    """The user's are repeated until they are at least as many as the bundled ones."""
    bundled, own = (
        [path for path in paths if all(map(load_font(path).has, letters))] for paths in (bundled_fonts(), own_fonts)
    )
    return bundled + own * max(-(-len(bundled) // max(len(own), 1)), 1)


def _script_name(letter: str) -> str:
    return unicodedata.name(letter, "?").split()[0]
