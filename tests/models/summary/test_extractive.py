import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.summaries import MODEL, get_line_texts, summarize_texts
from tocsin_models.summary.dataset import read_pairs
from tocsin_models.summary.evaluation import evaluate_extractive
from tocsin_models.summary.topics import TOPICS

CARDIAC_SENTENCE = "The echocardiogram shows an ejection fraction of 30%."
RENAL_SENTENCE = "Creatinine is 1.2 and the urine output is good."
NOTE = f"""Hospital day 2. A 71-year-old woman was admitted with pneumonia and was started on ceftriaxone.
{CARDIAC_SENTENCE} {RENAL_SENTENCE} There is chest pain on deep breathing.
Her daughter visited in the afternoon and was updated about the plan for the week."""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("is 1.2", "is 3.2"),
        ("is chest pain", "is no chest pain"),
        ("output is good", "output is poor"),
        ("of 30%", "of <30%"),
    ],
)
def test_edit_in_copied_note_replaces_previous_sentence(old, new):
    notes = (NOTE, NOTE.replace("day 2", "day 3"), NOTE.replace("day 2", "day 4").replace(old, new).replace("\n", " "))
    (line,) = summarize_texts(*notes, known=2).lines
    assert line.kind == "changed" and new in line.text and old in line.was and line.citations[0].file == "2"
    assert new in summarize_texts(*notes, words=30).text and old not in summarize_texts(*notes, words=500).text
    assert summarize_texts(*notes[:2], known=1).status == "nothing_new"


def test_reverted_value_is_reported_as_new():
    assert get_line_texts(summarize_texts(NOTE, NOTE.replace("1.2", "3.2"), NOTE, known=2)) == [RENAL_SENTENCE]


def test_topic_weights_change_selection():
    assert "chest pain" in summarize_texts(NOTE, words=10, weights={"cardiology": 6}).text
    assert get_line_texts(summarize_texts(NOTE, words=10, weights={"nephrology": 6})) == [RENAL_SENTENCE]
    assert (
        CARDIAC_SENTENCE in summarize_texts(NOTE).text
        and CARDIAC_SENTENCE not in summarize_texts(NOTE, weights={"cardiology": 0}).text
    )
    custom_topic = {"topics": {"family": ["daughter", "visit*"]}, "weights": {"family": 50}}
    assert summarize_texts(NOTE, words=16, **custom_topic).text.startswith("Her daughter")


@pytest.mark.parametrize(
    ("notes", "expected_lines"),
    [
        (["ALLERGIES:\nPenicillin (rash)\nCT contrast\n\nWell."], ["ALLERGIES:\nPenicillin (rash)\nCT contrast"]),
        (["Allergies\n- latex\n- codeine\nThe patient is well."], ["Allergies\n- latex\n- codeine"]),
        (["NKDA.", "She is allergic to heparin."], ["She is allergic to heparin."]),
        (
            ["Allergic to heparin.", "Allergic to latex.", "NKDA."],
            ["Allergic to heparin.", "Allergic to latex.", "NKDA."],
        ),
        (["Code status: full code.", "After cardiac arrest she is DNR/DNI."], ["After cardiac arrest she is DNR/DNI."]),
        (["Full code.", "Will discuss DNR with family."], ["Full code.", "Will discuss DNR with family."]),
    ],
)
def test_allergies_code_status_and_alerts_ignore_weights_and_budget(notes, expected_lines):
    summary = summarize_texts(
        *notes, NOTE, words=1, weights=dict.fromkeys(TOPICS, 0), known=len(notes), alerts=["Open alert."]
    )
    assert get_line_texts(summary) == ["Open alert.", *expected_lines] and summary.is_over_budget


def test_superseded_code_status_is_excluded():
    assert "full" not in summarize_texts("The patient remains full code at this time.", "Now DNR.", words=500).text


def test_family_history_sentence_includes_its_heading():
    assert "Family history: Colon cancer at the age of 50." in get_line_texts(
        summarize_texts("FAMILY HISTORY: Stroke. Colon cancer at the age of 50.")
    )


TEXT_FRAGMENTS = st.sampled_from(
    [*NOTE.split(), "\n", "\r\n\r\n", "PLAN:", "\u00a0", "é", "-", "1.", ",", "?", "x" * 700, "\x1c", "_"]
)


@given(st.lists(st.lists(TEXT_FRAGMENTS, max_size=60).map(" ".join), min_size=1, max_size=3), st.integers(1, 60))
def test_lines_match_citations_and_fit_word_budget(notes, words):
    summary = summarize_texts(*notes, words=words)
    assert len(summary.text.split()) <= words
    for line in summary.lines:
        (citation,) = line.citations
        assert notes[int(citation.file)][citation.start : citation.end] == line.text


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("", "empty"),
        ("Le patient est admis avec une pneumonie et pas de fièvre.", "not_english"),
        (CARDIAC_SENTENCE, "budget_too_small"),
    ],
)
def test_unsummarizable_input_returns_status_and_no_lines(text, status):
    assert (summarize_texts(text, words=3).status, summarize_texts(text, words=3).lines) == (status, [])


def test_rouge2_exceeds_lead_baseline_on_case_reports(shared_data):
    *_, lead, extractive = evaluate_extractive(
        read_pairs(shared_data / "text" / "case_reports.parquet", None, 150), MODEL
    )
    assert extractive["rouge2"] > lead["rouge2"] + 2


def test_a_cached_analysis_gives_the_summaries_of_a_new_one():
    cases = [((NOTE,), {"words": 12}), ((NOTE,), {"words": 60}), ((NOTE.replace("1.2", "4.2"),), {"words": 60})]
    cases += [((NOTE, NOTE + " She fell."), {"known": known}) for known in (0, 1)]
    expected = []
    for texts, options in cases:
        MODEL._analyze_cached.cache_clear()
        expected.append(summarize_texts(*texts, **options))
    assert len({summary.text for summary in expected}) == len(cases)
    assert [summarize_texts(*texts, **options) for texts, options in cases] == expected
    assert MODEL._analyze_cached.cache_info().hits
