import pytest

from tests.models.summary.test_supersession import build_daily_note, parse_pairs
from tests.support.summaries import get_current_text, get_line_texts, summarize_texts


@pytest.mark.parametrize(
    ("old", "new"),
    parse_pairs("""
Continue vancomycin. => Vanc went the way of the dodo.
Continue vancomycin. => Antibiotics scrapped.
Continue Quorvalex. => Quorvalex lapsed.
Continue fish oil. => Fish oil binned by the dietitian.
Micafungin 100 mg daily. => Last dose of micafungin was given at 0900.
Milrinone 0.25 mcg/kg/min. => Maxed out on milrinone.
Continue dapsone. => Hives after dapsone, added to allergy list.
Heparin stopped. => Heparin going again.
Foley to gravity. => Foley gone.
Knee brace locked in extension. => Ortho did away with the brace.
Fistula has a good thrill. => Cannot feel the fistula.
No air leak. => Bubbling again, new leak.
Sternum unstable. => Sternum rewired and solid.
"""),
)
def test_statement_is_replaced_by_a_later_one_that_the_rules_cannot_interpret(old, new):
    text = get_current_text(build_daily_note(1, old), f"Nursing note\n{new}", build_daily_note(2, old))
    assert old not in text and new in text


@pytest.mark.parametrize(
    ("statement", "later"),
    parse_pairs("""
Continue vancomycin. => Vancomycin trough pending.
Pantoprazole 40 mg daily. => Pantoprazole given.
Aspirin 81 mg daily. => Continue aspirin for graft patency.
Heparin stopped. => Platelets recovering since heparin.
Sternum unstable. => Photographed the sternum.
Left hand splinted. => Right hand swollen.
Skin intact. => Skin was excoriated on admission.
Chest tubes to suction. => Drain output serous.
Tracheal stenosis was dilated in clinic. => Tracheal secretions thick.
"""),
)
def test_statement_survives_a_mention_that_reports_no_change(statement, later):
    assert statement in get_current_text(build_daily_note(1, statement), f"Nursing note\n{later}")


def test_copied_sentence_does_not_replace_a_newer_one():
    notes = build_daily_note(1, "Stoma pink."), "Nursing note\nStoma retracted.", build_daily_note(2, "Stoma pink.")
    assert "Stoma retracted." in get_current_text(*notes)


def test_mention_marks_an_ongoing_support_but_not_the_report_of_its_start():
    later = "CRRT circuit dismantled."
    assert summarize_texts("On CRRT.", later, words=1).text == f"On CRRT. [superseded]\n{later}"
    assert summarize_texts("CRRT started.", later, words=1).text == f"CRRT started.\n{later}"


def test_mention_does_not_hide_a_drug_that_conflicts_with_an_allergy():
    summary = summarize_texts("Allergies: heparin.", "Heparin infusion is running.", "Heparin bag swapped.", words=1)
    assert summary.lines[1].conflict == "Allergies: heparin."


@pytest.mark.parametrize(
    ("old", "expected"),
    [
        ("Continue aspirin, heparin and atorvastatin 80 mg.", ["Continue aspirin", "atorvastatin 80 mg."]),
        ("Continue aspirin and heparin, 5000 units q8h.", ["Continue aspirin"]),
        ("Hold aspirin, restart heparin.", []),
    ],
)
def test_list_keeps_only_its_current_items(old, expected):
    summary = summarize_texts(old, "Heparin stopped.")
    assert get_line_texts(summary) == [*expected, "Heparin stopped."]
    assert all(line.text == line.citations[0].quote for line in summary.lines)


def test_abbreviated_allergy_heading_is_an_allergy_but_leukaemia_is_not():
    assert [(line.kind, line.event) for line in summarize_texts("ALL: codeine - anaphylaxis").lines] == [
        ("allergy", None)
    ]
    assert get_line_texts(summarize_texts("ALL: in remission after induction."), "allergy") == []
