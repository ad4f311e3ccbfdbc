"""The terms by which a patient is found: the words and numbers of the id, the name and the bed."""

import re
import unicodedata
from functools import lru_cache

_TERM_PATTERN = re.compile(r"\d+|[^\W\d_]+")
_OMITTED_CHARACTERS = str.maketrans("", "", "'’ʼ")  # noqa: RUF001
# Unicode has no decomposition for these letters.
_LETTER_REPLACEMENTS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "ı": "i"})  # noqa: RUF001


def split_terms(text: str) -> list[str]:
    """Ignore case, accents, apostrophes and leading zeros. "ICU^04B" has the terms "icu", "4" and "b"."""
    characters = unicodedata.normalize("NFKD", text.casefold().translate(_OMITTED_CHARACTERS))
    base_text = "".join(character for character in characters if not unicodedata.category(character).startswith("M"))
    return [term.lstrip("0") or "0" for term in _TERM_PATTERN.findall(base_text.translate(_LETTER_REPLACEMENTS))]


@lru_cache(8192)
def build_search_text(patient: str, name: str | None = None, location: str | None = None) -> str:
    """Return the terms with a space on either side of each, and "|" between those of different fields."""
    return "|".join(f" {' '.join(split_terms(field))} " for field in (patient, name, location) if field)
