"""The names of drugs and devices, from `therapies.toml`."""

import re
import tomllib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

_DRUG_STEM = re.compile(
    r"\w{2,}(?:olol|pril|sartan|dipine|statin|parin|xaban|cillin|[mo]ycin|micin|floxacin|penem|cycline|azole|fungin"
    r"|[ao]vir|mab|tinib|platin|taxel|azepam|zolam|apine|tidine|setron|gliptin|flozin|semide|thiazide|caine)"
    r"|ce(?:f|pha?lex)\w{2,}"
)


_ALLERGEN_FAMILIES = re.compile(r"(?P<penicillin>cillin$)|(?P<heparin>parin$)|(?P<cephalosporin>^ce(?:f|ph))")


class Therapy(NamedTuple):
    name: str
    group: str = ""
    is_device: bool = False


def _load_therapies() -> Iterator[tuple[tuple[str, ...], Therapy]]:
    tables = tomllib.loads(Path(__file__).with_name("therapies.toml").read_text(encoding="utf-8"))
    for category, groups in tables.items():
        for group, text in groups.items():
            rows = [line.split() for line in text.splitlines()]
            group_name = "" if group == "other" else rows[0][0]
            for names in rows:
                therapy = Therapy(names[0], "" if names[0] == group_name else group_name, category == "devices")
                for name in names:
                    yield tuple(name.split("_")), therapy
                    if len(name) > 3:
                        yield tuple(f"{name}s".split("_")), therapy


_THERAPIES = dict(_load_therapies())
_FIRST_WORDS = frozenset(words[0] for words in _THERAPIES)
_NAMES = frozenset(therapy.name for therapy in _THERAPIES.values())
_DRUG_GROUPS = frozenset(therapy.group for therapy in _THERAPIES.values() if therapy.group and not therapy.is_device)
MAX_NAME_WORDS = max(map(len, _THERAPIES))


def find_allergen_family(drug: str) -> str:
    """Return the name under which an allergy to `drug` is usually recorded, or an empty string."""
    match = _ALLERGEN_FAMILIES.search(drug)
    return str(match.lastgroup) if match else ""


@lru_cache(2**16)
def _has_drug_stem(word: str) -> bool:
    return bool(_DRUG_STEM.fullmatch(word))


def is_listed_therapy(name: str) -> bool:
    return name in _NAMES or _has_drug_stem(name)


def is_drug_group(name: str) -> bool:
    return name in _DRUG_GROUPS


def match_therapy(words: list[str]) -> tuple[Therapy, int] | None:
    """Return the therapy with the longest name that `words` starts with, and that name's word count."""
    if words[0] in _FIRST_WORDS:
        for word_count in range(len(words), 0, -1):
            if therapy := _THERAPIES.get(tuple(words[:word_count])):
                return therapy, word_count
    return (Therapy(words[0]), 1) if _has_drug_stem(words[0]) else None
