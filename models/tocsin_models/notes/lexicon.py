"""Compiles `lexicon.toml`, which has the wordings of the default complications."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple

LEXICON_PATH = Path(__file__).with_name("lexicon.toml")
_SKIPPED_WORD = r"(?!(?:no|not|without|w/o|negative|but|free of|clear of)\b)[^\s;]+ "
_GAPS = {" ~~ ": 16, " ~ ": 5}
_MACRO = re.compile(r"\{([a-z]+)\}")


class LexiconEntry(NamedTuple):
    terms: re.Pattern[str]
    abbreviations: re.Pattern[str]
    """Matches text in its original case. The other patterns match lower-case text."""
    hints: re.Pattern[str]
    benign: re.Pattern[str]
    weak_terms: re.Pattern[str]
    severity: re.Pattern[str] | None
    spellings: tuple[str, ...]
    has_several_forms: bool


def _join_alternatives(patterns: str, macros: dict[str, str]) -> str:
    alternation = "|".join(filter(None, map(str.strip, patterns.split(";"))))
    return _MACRO.sub(lambda macro: f"(?:{_join_alternatives(macros[macro[1]], macros)})", alternation)


def _compile_patterns(patterns: str, macros: dict[str, str]) -> re.Pattern[str]:
    alternation = _join_alternatives(patterns, macros) or "(?!)"
    for gap, word_count in _GAPS.items():
        alternation = alternation.replace(gap, rf"[,:).]?[ /](?:{_SKIPPED_WORD}){{0,{word_count}}}?\(?")
    return re.compile(rf"(?<!\w)(?:{alternation})(?!\w)")


@cache
def load_lexicon() -> dict[str, LexiconEntry]:
    tables = tomllib.loads(LEXICON_PATH.read_text(encoding="utf-8"))
    macros = tables.pop("macros")
    lexicon = {}
    for condition, table in tables.items():
        abbreviations = ";".join(table.get("abbreviations", "").split())
        lexicon[condition] = LexiconEntry(
            _compile_patterns(table["terms"], macros),
            _compile_patterns(abbreviations, macros),
            _compile_patterns(f"{table.get('hints', '')};{abbreviations.lower()}", macros),
            _compile_patterns(table["benign"], macros),
            _compile_patterns(table.get("weak_terms", ""), macros),
            _compile_patterns(table["severity"], macros) if "severity" in table else None,
            tuple(table["spellings"].split()),
            table.get("has_several_forms", False),
        )
    return lexicon
