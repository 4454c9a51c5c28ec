"""What the text says. A detector learns shapes, so only the look of words and numbers has to be right."""

import string
from collections.abc import Callable, Sequence
from random import Random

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
