"""What the text says. A detector learns shapes, so only the look of words and numbers has to be right."""

import string
from collections.abc import Callable
from random import Random

CHARACTERS = string.ascii_letters + string.digits + ".,:;!?-()/$%&#@*+'"

_LITTLE_WORDS = "the of and to in a for is on with by at it as be or we you our your all from this that are not new"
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
    A# A## AA#### ##A AAA-### ######## ############ No.## #.#kg ###ml ##/# AA/#####
"""
_FIGURES = _FIGURE_PATTERNS.split()

Case = Callable[[str], str]
CASES: tuple[Case, ...] = (str.upper, str.upper, string.capwords, string.capwords, str.capitalize, str.lower)


def word(rng: Random) -> str:
    if rng.random() < 0.65:
        return rng.choice(_COMMON)
    syllables = rng.choice((1, 2, 2, 2, 3, 3))
    return "".join(rng.choice(_ONSETS) + rng.choice(_VOWELS) for _ in range(syllables)) + rng.choice(_CODAS)


def figure(rng: Random) -> str:
    """A number, date, time or code."""
    alphabets = {"#": string.digits, "A": string.ascii_uppercase}
    return "".join(rng.choice(alphabets.get(mark, mark)) for mark in rng.choice(_FIGURES))


def price(rng: Random) -> str:
    return f"{10 ** rng.uniform(-0.3, 3.2):,.2f}"


def phrase(rng: Random, count: int) -> str:
    """`count` words without punctuation, as on a sign or a button."""
    return " ".join(_token(rng, little_share=0.3 if 0 < place < count - 1 else 0.03) for place in range(count))


def prose(rng: Random, count: int) -> str:
    words, starts_sentence = [], rng.random() < 0.3
    for _ in range(count):
        text = _token(rng, little_share=0.35)
        if starts_sentence or rng.random() < 0.06:
            text = text.capitalize()
        mark = rng.choice("....,,,,:;!?") if rng.random() < 0.14 else ""
        words.append(f"({text})" if rng.random() < 0.01 else text + mark)
        starts_sentence = mark in (".", "!", "?")
    return " ".join(words)


def _token(rng: Random, little_share: float) -> str:
    if rng.random() < little_share:
        return rng.choice(_LITTLE)
    draw = rng.random()
    if draw < 0.1:
        return figure(rng)
    if draw < 0.13:
        return rng.choice(("www.{}.com", "{}'s", "{}-{}", "{}@{}.org", "{}/{}", "#{}")).format(word(rng), word(rng))
    return word(rng)
