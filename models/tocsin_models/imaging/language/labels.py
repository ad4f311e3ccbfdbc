"""Rule-based extraction of labels from reports."""

from collections.abc import Collection

from tocsin_models.imaging.language.captions import get_wordings
from tocsin_models.imaging.language.locations import parse_term_and_location
from tocsin_models.imaging.language.reports import extract_body, extract_statements
from tocsin_models.notes.assertion import Assertion

# Valid in a caption for the finding, but not specific enough to serve as evidence of it.
_NONSPECIFIC_WORDINGS = frozenset(
    ("linear opacity", "streaky opacity", "bandlike opacity", "volume loss", "growth", "granuloma")
)
_OTHER_ORGAN_WORDS = frozenset(("pericardial", "joint", "subcutaneous", "tissue"))


def extract_report_label(report: str, finding: str, prompts: Collection[str] = ()) -> bool | None:
    """Return whether `report` affirms `finding`: None if it is only possible, and False if it is not mentioned."""
    finding_terms = [
        parse_term_and_location(wording)[0] for wording in {*get_wordings(finding), *prompts} - _NONSPECIFIC_WORDINGS
    ]
    assertions = set()
    for sentence in extract_body(report):
        for phrase, assertion in extract_statements(sentence):
            phrase_words = parse_term_and_location(phrase)[0]
            if any(
                term <= phrase_words and _OTHER_ORGAN_WORDS.isdisjoint(phrase_words - term) for term in finding_terms
            ):
                assertions.add(assertion)
    return True if Assertion.PRESENT in assertions else None if Assertion.POSSIBLE in assertions else False
