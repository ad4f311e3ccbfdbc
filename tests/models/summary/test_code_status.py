import pytest

from tests.support.summaries import get_current_text, summarize_texts


def get_code_status(*texts):
    return [(line.text, line.is_superseded) for line in summarize_texts(*texts).lines if line.kind == "code_status"]


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("Full code.", "Family has opted for hospice."),
        ("DNR/DNI.", "Her son insists on everything being done."),
        ("Full code.", "Will discuss DNR with family."),
    ],
)
def test_decision_is_marked_when_a_newer_statement_is_no_explicit_decision(older, newer):
    assert get_code_status(older, newer) == [(older, True), (newer, False)]


def test_code_status_heading_introduces_a_decision_in_any_words():
    newer = "Code status: as the form in her chart says."
    assert get_code_status("Full code.", newer) == [(newer, False)]


@pytest.mark.parametrize("sentence", ["Family wants a call tonight.", "Resting in comfort.", "Intubated for surgery."])
def test_unrelated_sentence_leaves_the_decision_current(sentence):
    assert get_code_status("DNR.", sentence) == [("DNR.", False)]


def test_explanation_in_the_same_note_leaves_the_decision_current():
    assert get_code_status("DNR. She does not want a breathing tube or shocks.")[0] == ("DNR.", False)


@pytest.mark.parametrize("older", ["VF arrest at 0300, remains full code.", "Allergic to latex, full code."])
def test_old_code_status_is_cut_from_a_required_line(older):
    text = get_current_text(older, "Now DNR.")
    assert older.partition(",")[0] in text and "Now DNR." in text and "full code" not in text


def test_code_status_line_has_no_clause_of_the_previous_sentence():
    assert get_code_status("Foley for strict I/O. Made CMO.", "Foley removed.") == [("Made CMO.", False)]
