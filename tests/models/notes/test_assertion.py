import pytest

from tocsin_models.notes.assertion import Assertion, classify_assertion
from tocsin_models.notes.sentences import split_sentences

CASES = {
    Assertion.PRESENT: [
        "Echo shows tamponade.",
        "No fever but new tamponade.",
        "No effusion, large tamponade on the right.",
        "No fever\nTamponade on echo",
        "No pain. Tamponade.",
        "No change in the tamponade.",
        "Tamponade has not resolved.",
        "Partially resolved tamponade.",
        "Not breathing because of tamponade.",
        "History of COPD, now with tamponade.",
        "s/p CABG complicated by tamponade",
        "62-year-old with tamponade",
        "HISTORY OF PRESENT ILLNESS: tamponade after surgery.",
        "PAST MEDICAL HISTORY: gout.\nASSESSMENT: tamponade.",
        "Tamponade, not seen on the prior study.",
        "Tamponade present and effusion absent.",
        "Gram-negative sepsis and tamponade.",
        "Hypotension not responding to fluids, tamponade on echo.",
    ],
    Assertion.POSSIBLE: [
        "Concern for tamponade.",
        "Cannot rule out tamponade.",
        "Tamponade cannot be excluded.",
        "Tamponade is not ruled out.",
        "Tamponade suspected.",
        "?tamponade",
    ],
    Assertion.NEGATED: [
        "No evidence of tamponade",
        "There is no\ntamponade.",
        "NO EVIDENCE OF\nTAMPONADE.",
        "No effusion, edema or tamponade.",
        "No consolidation, large effusion, or tamponade.",
        "No consolidation, large effusion/tamponade.",
        "Effusion without tamponade.",
        "Tamponade was ruled out.",
        "Tamponade physiology is not seen.",
        "Tamponade or effusion is not identified.",
        "The tamponade has resolved.",
        "Tamponade: none.",
        "Tamponade unlikely.",
        "Echo doesn't show tamponade.",
        "No findings to suggest tamponade.",
        "Low suspicion for tamponade.",
    ],
    Assertion.HISTORICAL: [
        "History of tamponade.",
        "Tamponade in 2019.",
        "Tamponade three years ago.",
        "PAST MEDICAL HISTORY:\n1. Gout\n2. Tamponade",
    ],
    Assertion.HYPOTHETICAL: [
        "Monitor closely for tamponade.",
        "Call if tamponade develops.",
        "Risks include infection and tamponade.",
        "The risks and benefits of the operation were discussed at length with her, including tamponade.",
        "INDICATION: tamponade",
        "Echo to rule out tamponade.",
    ],
    Assertion.RELATIVE: ["Her father died of tamponade.", "FAMILY HISTORY: tamponade."],
}


@pytest.mark.parametrize(
    ("text", "expected"), [(text, assertion) for assertion, texts in CASES.items() for text in texts]
)
def test_classify_assertion(text, expected):
    (sentence,) = [sentence for sentence in split_sentences(text) if "tamponade" in sentence.text.lower()]
    start = sentence.text.lower().index("tamponade")
    assert classify_assertion(sentence, start, start + len("tamponade")) is expected


def test_decimals_and_initials_are_not_sentence_boundaries():
    assert [sentence.text for sentence in split_sentences("Dr. J. Doe saw 1.5 cm. It grew.")] == [
        "Dr. J. Doe saw 1.5 cm.",
        "It grew.",
    ]
