"""Negation in a prompt. The prompt pair of a negated phrase is that of the finding, with its score inverted."""

import re

_EVIDENCE = r"(?:(?:any|an?) )?(?:(?:definite|visible|radiographic) )?(?:(?:evidence|signs?) (?:of|for) )?"
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(?:there (?:is|are) )?(?:no(?: longer)?|not|nil|without|w/o|absent|resolved|negative for"
        rf"|(?:absence|lack|free|clear|resolution) of) {_EVIDENCE}(\w.*)",
        r"(\w.*?)(?: (?:is|are|was|has|have)(?: been)?)?(?::? |-)(?:absent|negative|resolved|excluded|ruled out|none|no"
        r"|free|(?:not|no longer) (?:seen|present|identified|visible|evident|demonstrated|detected))",
        r"(\w.* (?:is|are))(?: not|n['\N{RIGHT SINGLE QUOTATION MARK}]t)( \w.*)",
        r"(\w.*) not( \w.*)",
    )
]
_NEGATION_WORD = re.compile(r"\b(?:no|not|cannot|nor|neither|without|w/o|absent|absence|negative)\b", re.IGNORECASE)
_CHANGE = re.compile(r"\b(?:changed|(?:change|increase|decrease|improvement) (?:in|of))\b")
_MAX_PHRASE_LENGTH = 500


def has_negation(phrase: str) -> bool:
    return bool(_NEGATION_WORD.search(phrase))


def strip_negation(phrase: str) -> str | None:
    """Return the finding that the lower-case `phrase` denies, or None if it is not a single negation."""
    if len(phrase) > _MAX_PHRASE_LENGTH:
        return None
    match = next(filter(None, (pattern.fullmatch(phrase) for pattern in _PATTERNS)), None)
    finding = "".join(match.groups()) if match else None
    # Neither "effusion is not excluded" nor "no change in effusion" denies an effusion.
    return None if not finding or has_negation(finding) or _CHANGE.search(finding) else finding
