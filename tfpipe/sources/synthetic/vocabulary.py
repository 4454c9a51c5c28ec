"""What the text says, in each writing system, and the fonts that can draw it.

A detector learns shapes, so only the look of words and numbers has to be right.
"""

import collections
import functools
import logging
import math
import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

from tfpipe.errors import InputError
from tfpipe.sources.synthetic.fonts import bundled_fonts, can_shape, load_font

_LITTLE_WORDS = "the of and to in a for is on with by at it as be or we you our your all from this that are not new & I"
_NOUNS_AND_VERBS = """
    open closed exit sale shop store market cafe coffee tea bakery kitchen hotel bank office centre station street
    road avenue lane park parking level floor lift stairs entrance toilet pharmacy clinic school library museum
    theatre gallery airport taxi bus train platform ticket north south east west city town bridge tower plaza caution
    warning danger stop slow push pull keep clear private public staff only please thank welcome enjoy fresh daily
    special offer price free gift save buy best quality value fashion beauty sport travel music books food pizza
    noodle rice chicken burger juice water milk bread sugar apple orange lemon green black white yellow silver gold
    home about contact search help account login register settings profile message download share follow subscribe
    read more view next back menu file edit window tools privacy terms policy news today week month year morning
    evening summer winter people world business company service product customer order delivery payment invoice
    receipt total amount cash change card discount quantity item description number date time address phone report
    section figure table result method example question answer system network energy project design research
    information development international experience government community technology management collection between
    through because during without before after should would might first second great small large young every other
    make take give find work play live think know grow join learn start build choose explore discover apply supply
    quick lazy extra jazz zone box mix joy way fly up go may will still little million family happy query
"""
_LITTLE, _COMMON = _LITTLE_WORDS.split(), _NOUNS_AND_VERBS.split()
_ONSETS = [*"bcdfghjklmnprstvwyz", *"lmnrst", "", "", "ch", "sh", "th", "st", "tr", "br", "pl", "gr", "qu"]
_VOWELS = [*"aeiouaeio", "ea", "ou", "ai", "oo", "y"]
_CODAS = [*"nnrrsltmdkxgp", *[""] * 12, "ng", "ll", "ck", "nt"]
_FIGURE_PATTERNS = """
    ## ### #### ##### #,### 20## ##% #.## $#.## $## ##:## ##/##/20## ##-##-## ###-#### (###) +##
    # # # ## #.# A (a) #. #) A# A## AA#### ##A AAA-### ######## ############ No.## #.#kg ###ml ##/# AA/#####
"""
_FIGURES = _FIGURE_PATTERNS.split()

Case = Callable[[str], str]
CASES: tuple[Case, ...] = (str.upper, str.upper, string.capwords, string.capwords, str.capitalize, str.lower)

_logger = logging.getLogger(__name__)

MAX_WORDS_BYTES = 20_000_000
_MAX_WORD_LETTERS = 48
# A comma or semicolon with no space after it parts the cells of a spreadsheet, unless it is inside a number.
_WORD_BREAK = re.compile(r"\s+|(?<!\d)[,;](?=\S)|[,;](?=[^\s\d])")
_TESTED_LETTERS = 24
_JOINING = ("ARABIC", "SYRIAC", "NKO", "MONGOLIAN")
_ENGLISH_SHARE = 70
_WORDS, _SHAPED_WORDS = 2000, 150
"""How many are invented in an alphabet. A shaped word is rendered whole, so those must repeat to be quick."""


def english_word(rng: Random) -> str:
    draw = rng.random()
    if draw < 0.03:
        return "".join(rng.choices(_COMMON, k=rng.randint(2, 5)))
    if draw < 0.65:
        return rng.choice(_COMMON)
    syllables = rng.choice((1, 2, 2, 2, 3, 3))
    return "".join(rng.choice(_ONSETS) + rng.choice(_VOWELS) for _ in range(syllables)) + rng.choice(_CODAS)


def little_word(rng: Random) -> str:
    return rng.choice(_LITTLE)


def address_or_compound(rng: Random) -> str:
    pattern = rng.choice(("www.{}.com", "{}'s", "{}-{}", "{}@{}.org", "{}/{}", "#{}", "https://{}.net/{}", '"{}"'))
    return pattern.format(english_word(rng), english_word(rng))


def figure(rng: Random, patterns: Sequence[str] = _FIGURES) -> str:
    """A number, date, time or code."""
    alphabets = {"#": string.digits, "A": string.ascii_uppercase}
    return "".join(rng.choice(alphabets.get(mark, mark)) for mark in rng.choice(patterns))


def digit(rng: Random) -> str:
    return rng.choice(string.digits)


def price(rng: Random) -> str:
    return f"{10 ** rng.uniform(-0.3, 3.2):,.2f}"


def reading(rng: Random) -> str:
    """What a meter or a clock shows. A one is common, and on a display it stands apart from its neighbours."""
    return figure(
        rng, ("##", "###", "####", "######", "##.#", "#.##", "##:##", "1##", "1#.#", "#1#", "11#", "1#:#1", "-#.#")
    )


class Script(NamedTuple):
    """A writing system: a maker of its words, the fonts that have its letters, and how often it is used."""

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
    """The words of a UTF-8 file, which may be a list, a table or running text."""
    try:
        if path.stat().st_size > MAX_WORDS_BYTES:
            raise InputError(f"{path}: is over the limit of {MAX_WORDS_BYTES:,} bytes for a file of words.")
        text = unicodedata.normalize("NFC", path.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        text = None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from None
    if text is None or "\0" in text:
        raise InputError(f"{path}: is not UTF-8 text; save it in that encoding.")
    # Chinese and Thai run on without spaces, for longer than any line has room for.
    found = tuple(
        word[start : start + _MAX_WORD_LETTERS]
        for word in _WORD_BREAK.split(text)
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
    scripts = [Script(english_word, _fonts_with(string.ascii_letters, own_fonts), _ENGLISH_SHARE, is_english=True)]
    for alphabet in _alphabets():
        tested = alphabet.letters[:: math.ceil(len(alphabet.letters) / _TESTED_LETTERS)] + alphabet.signs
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
    return bundled + own * max(math.ceil(len(bundled) / max(len(own), 1)), 1)


def _script_name(letter: str) -> str:
    return unicodedata.name(letter, "?").split()[0]
