import textwrap
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tocsin_models.notes.normalization import normalize_punctuation, normalize_span
from tocsin_models.notes.sections import SectionKind, classify_heading
from tocsin_models.notes.sentences import Sentence, locate_sentences, split_sentences

REPORT_SENTENCES = [
    "There is no focal consolidation, pleural effusion or apical pneumothorax.",
    "The tube ends 4 cm above the carina.",
    "Compared with the last CT the heart is larger.",
    "Pulmonary embolism cannot be excluded on this examination.",
]


def list_texts(text):
    return [sentence.text for sentence in split_sentences(text)]


def find_sentence(text, word="target"):
    (sentence,) = [sentence for sentence in split_sentences(text) if word in sentence.text.lower()]
    return sentence


@pytest.mark.parametrize("line_end", ["\n", "\r\n", " \r"])
def test_wrapped_lines_are_joined_at_every_width(line_end):
    for width in range(16, 100):
        assert list_texts(line_end.join(textwrap.wrap(" ".join(REPORT_SENTENCES), width))) == REPORT_SENTENCES, width


def test_wrapped_upper_case_lines_are_joined():
    expected = [sentence.upper() for sentence in REPORT_SENTENCES]
    for width in range(16, 100):
        assert list_texts("\n".join(textwrap.wrap(" ".join(expected), width)))[0] == expected[0], width


@pytest.mark.parametrize(
    "lines",
    [
        ["No fever", "Tamponade on echo"],
        ["no fever", "bleeding from the drain", "plan ct"],
        ["Fever: no", "Bleeding from the drain."],
        ["Blood cultures negative", "Septic shock."],
        ["Taken back to the OR", "Bleeding controlled."],
        ["NO PLEURAL EFFUSION", "LARGE LEFT PNEUMOTHORAX."],
        ["No effusion on the right or", "- pneumothorax on the left"],
        ["effusion | none seen today", "pneumothorax | large."],
        ["No acidosis this morning", "pH 7.41."],
        ["No fever overnight and slept well", "PE confirmed on CT."],
        ["Lungs are clear and fully expanded", "IMPRESSION", "Normal."],
    ],
)
def test_list_items_headings_and_table_rows_are_not_joined(lines):
    assert list_texts("\n".join(lines)) == lines


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("She hasn\u2019t\u00a0bled \u201cat all\u201d.", 'She hasn\'t bled "at all".'),
        ("No pneumo\u00adthorax or in\ufb01ltrate.\u200b", "No pneumothorax or infiltrate."),
        ("No pneumo-\nthorax.", "No pneumothorax."),
        ("No left-\nsided effusion.", "No left-sided effusion."),
        ("There is no\n\npneumothorax.", "There is no pneumothorax."),
        ("There are no acute\nfindings.", "There are no acute findings."),
        ("Bleeding? No", "Bleeding? No"),
    ],
)
def test_sentence_text_is_normalized(text, expected):
    assert list_texts(text) == [expected]


PIECES = [*"\n\r\t .,:-*?\u00a0\u00ad\u2019\ufb01\u2028", "IMPRESSION", "Allergies", "no", "Addendum 1", "x" * 700, "1"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_offsets_index_the_source_and_no_letter_is_lost(text):
    previous_end, letter_count = 0, 0
    for sentence, start, end in locate_sentences(text):
        assert previous_end <= start < end
        assert sentence.text == normalize_span(normalize_punctuation(text[start:end]))
        previous_end, letter_count = end, letter_count + sum(map(str.isalpha, text[start:end]))
    assert letter_count == sum(map(str.isalpha, text))


SECTION_CASES = {
    SectionKind.IMPRESSION: [
        "INDICATION: pain\nIMPRESSION\nTarget.",
        "**Impression**\nTarget.",
        "## Conclusion\nTarget.",
        "=== IMPRESSION ===\n1. Normal heart.\n\n2. Target.",
        "Impression - target.",
        "IMPRESSION Target seen.",
        "Impression\tTarget.",
        "COMPLICATIONS: None POSTOPERATIVE DIAGNOSIS: target",
        "PAST MEDICAL HISTORY\nAsthma\nACTIVE PROBLEMS\nTarget",
    ],
    SectionKind.FINDINGS: ["FINDINGS:\nLungs: clear.\n\nPleura: target.", "Indication: pain\nfindings\ntarget"],
    SectionKind.TITLE: ["EXAM: CTA chest target", "Examination\nCT chest target", "Comparison: target"],
    SectionKind.EXAMINATION: ["Exam: target at the sternum"],
    SectionKind.INDICATION: [
        "Clinical indication\nTarget",
        "HISTORY: Fall.\nTarget.\nFINDINGS: Normal.",
        "Reason for exam (per order): target",
    ],
    SectionKind.PRESENT_ILLNESS: [
        "Events of the past 24 hours: target at 04:10.",
        "PMH: gout\nPast 24 hours\nTarget",
        "Over the past 12 hours: target",
        "PMH: gout\n24h events: target",
        "HISTORY: Target.\nPLAN: Admit.",
    ],
    SectionKind.PAST_HISTORY: [
        "Past medical history\nAsthma\nTarget",
        "PMH: gout\nTarget",
        "Past medical/surgical history:\n\n- Gout\n\n- Target",
        "PAST MEDICAL HISTORY:\nCardiac: none\nPulmonary: target",
        "PMHx\nGout\nDiabetes: type 2\nTarget",
    ],
    SectionKind.FAMILY_HISTORY: ["Family history\nMother: well\nFather: target"],
    SectionKind.ALLERGIES: [
        "Allergies\nPenicillin\nTarget",
        "Allergies: penicillin\nTarget (hives)",
        "Allergies:\n- Penicillin\n- Target",
        "ALLERGIES: Penicillin. Target causes a rash.",
        "Allergies:\nPenicillin: rash\nTarget: hives",
    ],
    SectionKind.OTHER: [
        "Family meeting: told of the target.",
        "Family update: target.",
        "INDICATION: Dyspnea.\nLarge target.",
        "PMH: gout, asthma.\nDeveloped target overnight.",
        "PMH:\nGout\nNeuro: target",
        "Past medical history\nGout\n\nTarget",
        "Allergies: penicillin\nTarget infusion is running.",
        "Allergies: penicillin. Target infusion is running.",
        "Allergies:\nPenicillin\nTarget 5000 units",
        "Allergies: NKDA\nTarget",
        "Allergies: latex\nSkin: target rash",
    ],
}


@pytest.mark.parametrize(("text", "kind"), [(text, kind) for kind, texts in SECTION_CASES.items() for text in texts])
def test_section_kind(text, kind):
    assert find_sentence(text).kind is kind


def test_kind_defaults_to_that_of_the_heading():
    assert Sentence("Gout.", "past medical history").kind is SectionKind.PAST_HISTORY
    assert classify_heading("Assessment and Plan") is SectionKind.PLAN


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("IMPRESSION: Target.\nADDENDUM: None.", 0),
        ("IMPRESSION: Normal.\nAddendum 05/04/2026 14:10 by Dr. Doe\nTarget.", 1),
        ("*** ADDENDUM ***\nAddendum by Dr. Doe\nIMPRESSION: Target.", 1),
        ("Normal.\nAddendum #1: Normal.\nAddendum #2: Target.", 2),
        ("ADDENDUM: Normal.\n--- END OF ADDENDUM ---\nTarget.", 0),
        ("ADDENDUM\nNormal.\nORIGINAL REPORT\nFINDINGS: Target.", 0),
        ("ADDENDUM: Normal.\n\nEXAM: XR chest\nFINDINGS: Target.", 0),
        ("ADDENDUM: Normal.\n=====\nFindings:\nTarget.", 0),
    ],
)
def test_addendum_index(text, expected):
    assert find_sentence(text).addendum_index == expected


@pytest.mark.parametrize("unit", ["a", " ", ",", ".", ":", "A: ", "no\n", "\n", "-", "a-\n", "A ", "a?", ".)"])
def test_time_is_linear(unit):
    start = time.process_time()
    list_texts(f"Allergies: x{unit * 20_000}x")
    assert time.process_time() - start < 3


@pytest.mark.parametrize("first", ["Strict I/O.", "Heparin 900 units/h.", "Shocked at 200 J.", "Incision c/d/i."])
def test_sentence_ends_after_a_unit_or_an_abbreviation_with_a_slash(first):
    assert [sentence.text for sentence in split_sentences(f"{first} Made CMO.")] == [first, "Made CMO."]


@pytest.mark.parametrize("text", ["CT to r/o. PE today.", "Has h/o. CHF.", "Has b/l. DVT.", "At 5 mg/h. since noon."])
def test_sentence_continues_after_an_abbreviation_that_qualifies_the_next_word(text):
    assert [sentence.text for sentence in split_sentences(text)] == [text]
