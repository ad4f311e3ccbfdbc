"""Replaces the typographic characters that word processors and PDF writers insert."""

import re
import unicodedata

_ASCII_EQUIVALENTS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b\u02bc\u2032\u00b4`\uff07", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f\u2033\uff02", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys([*"\u00a0\u1680\u202f\u205f\u3000", *map(chr, range(0x2000, 0x200B))], " ")
    | dict.fromkeys("\u2023\u2043\u25aa\u25cb\u25cf\u25e6\uf0a7\uf0b7", "•")
    | {"\uff1a": ":"}
)
_INVISIBLE_CHARACTERS = "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"
_VARIABLE_LENGTH_EQUIVALENTS = str.maketrans(
    dict.fromkeys(_INVISIBLE_CHARACTERS, "")
    | {ligature: unicodedata.normalize("NFKC", ligature) for ligature in map(chr, range(0xFB00, 0xFB07))}
)
_LINE_END_HYPHEN = re.compile(r"\b([^\W\d_]{2,30})([-\u00ad]) *[\r\n]+ *([^\W\d_]+)")
_COMPOUND_PARTS = frozenset(
    """non post pre peri intra anti self well ill left right mid high low full short long year day follow work gram
    sided up old like free related induced associated based dependent term grade ray""".split()  # noqa: SIM905
)


def normalize_punctuation(text: str) -> str:
    """Replace typographic quotes, hyphens, bullets and spaces. Offsets do not change."""
    return text.replace("`", "'") if text.isascii() else text.translate(_ASCII_EQUIVALENTS)


def to_lower_case(text: str) -> str:
    """Preserves offsets: U+0130 is the only character whose lower case is longer."""
    return text.replace("\u0130", "I").lower()


def _join_hyphenated_word(match: re.Match[str]) -> str:
    first, hyphen, second = match.groups()
    is_compound = hyphen == "-" and not _COMPOUND_PARTS.isdisjoint((first.lower(), second.lower()))
    return f"{first}-{second}" if is_compound or first[-1].isupper() != second[0].isupper() else first + second


def normalize_span(text: str) -> str:
    """Return `text` on one line, without ligatures, invisible characters or hyphenation. Offsets change."""
    if "\n" in text or "\r" in text:
        text = _LINE_END_HYPHEN.sub(_join_hyphenated_word, text)
    return " ".join((text if text.isascii() else text.translate(_VARIABLE_LENGTH_EQUIVALENTS)).split())
