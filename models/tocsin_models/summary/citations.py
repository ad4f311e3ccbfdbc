"""Citations that can be found again after their note is edited."""

import hashlib
import re
from itertools import islice, takewhile

_CONTEXT_CHARACTERS = 200
_MAX_COMPARED_OCCURRENCES = 100


def compute_text_version(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _count_shared_context(cited_text: str, start: int, end: int, text: str, match: re.Match[str]) -> int:
    before = [
        source[max(0, at - _CONTEXT_CHARACTERS) : at][::-1]
        for source, at in ((cited_text, start), (text, match.start()))
    ]
    after = [source[at : at + _CONTEXT_CHARACTERS] for source, at in ((cited_text, end), (text, match.end()))]
    return sum(len(list(takewhile(bool, map(str.__eq__, *pair)))) for pair in (before, after))


def relocate_citation(cited_text: str, start: int, end: int, current_text: str) -> tuple[int, int] | None:
    """Return the offsets in `current_text` of `cited_text[start:end]`, or None if the edit changed or removed it.

    Whitespace may differ. Of several occurrences, the one with the most similar surroundings is returned. The quote
    must still be a whole sentence or clause, so that "bleeding." is not found in "No bleeding."
    """
    if not (words := cited_text[start:end].split()):
        return None
    pattern = re.compile(r"(?<!\w)" + r"\s+".join(map(re.escape, words)) + r"(?!\w)")
    matches = [
        match
        for match in islice(pattern.finditer(current_text), _MAX_COMPARED_OCCURRENCES)
        if _get_preceding_word(current_text, match.start()) in ("", _get_preceding_word(cited_text, start))
    ]
    best = max(
        matches, key=lambda match: _count_shared_context(cited_text, start, end, current_text, match), default=None
    )
    return best.span() if best else None


def _get_preceding_word(text: str, offset: int) -> str:
    """Return the word before `offset` on its line, or an empty string if punctuation intervenes."""
    match = re.search(r"(\w+)[ \t]+\Z", text[max(0, offset - _CONTEXT_CHARACTERS) : offset])
    return match[1] if match else ""
