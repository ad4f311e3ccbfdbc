from datetime import UTC, datetime

import pytest

from tests.support.summaries import MODEL, get_current_text, get_line_texts, summarize_texts
from tocsin_schemas.records import Addendum, Note, SummaryRequest

DAILY_NOTE = """SICU PROGRESS NOTE POD {day}
HPI: 59-year-old woman after a Whipple procedure. She lives alone and works as a florist.
Plan: Mobilise with physiotherapy. {statement} Chase the histology."""


def build_daily_note(day, statement):
    return DAILY_NOTE.format(day=day, statement=statement)


def parse_pairs(text):
    return [tuple(line.split(" => ")) for line in text.strip().splitlines()]


CONTRADICTIONS = parse_pairs("""
Continue heparin 5000 units SQ q8h. => Heparin stopped, bivalirudin started.
Continue heparin. => Stop heparin, start argatroban.
Continue aspirin, heparin and atorvastatin. => Heparin was discontinued due to thrombocytopenia.
Continue aspirin. => Aspirin, clopidogrel and heparin were all held.
Continue clopidogrel. => Hold aspirin, clopidogrel.
Continue heparin. => HIT confirmed.
Continue heparin. => All heparin products stopped.
Continue heparin. => Heparin allergy documented.
Continue heparin. => Anticoagulation held for the procedure.
Continue heparin. => Switched to bivalirudin.
Continue heparin. => Heparin -> argatroban.
Continue heparin. => Not on heparin.
Continue heparin. => Heparin: discontinued.
Continue heparin. => HEPARIN DRIP DC'D AT 0400.
Continue heparin. => Stopped the heparin drip this morning.
Continue heparin. => Heparin should be stopped.
Continue heparin. => Heparin has now been off for 6 hours.
Continue Coumadin. => Warfarin is being held.
Continue vancomycin. => Vancomycin for endocarditis was stopped.
Continue vancomycin and cefepime. => Antibiotics de-escalated to cefazolin.
Continue vancomycin. => Changed to daptomycin from vancomycin.
Continue vancomycin. => Vancomycin replaced with linezolid.
Continue vancomycin. => Vancomycin caused a rash and was stopped.
Continue vancomycin. => Finished a 14-day course of vancomycin.
Continue probenecid. => Amiodarone replaces probenecid.
Continue zonisamide. => No more zonisamide.
Continue zonisamide. => Zonisamide was tapered off.
Continue Bactrim. => Allergies: sulfa (hives).
Continue lisinopril. => Allergies: ACE inhibitors (angioedema).
Continue lisinopril. => Lisinopril stopped until the creatinine recovers.
Continue allopurinol. => Allopurinol was placed on hold.
Baclofen 10 mg TID. => Baclofen spaced to once daily.
Continue lisinopril. => Holding lisinopril for AKI.
Continue lisinopril. => Holding home lisinopril, may resume tomorrow.
Heparin held. => Heparin resumed.
Heparin is off. => Back on heparin.
Will start apixaban tomorrow. => Apixaban started.
Metoprolol 25 mg BID. => Metoprolol increased to 50 mg BID.
Metoprolol 25 mg BID. => Increase metoprolol to 37.5.
Metoprolol 25 mg BID. => Metoprolol 50 mg BID (was 25 mg).
Metoprolol tartrate 25 mg BID. => Metoprolol tartrate up to 50 mg.
Lasix 40 mg IV daily. => Furosemide 80 mg IV daily.
Vancomycin 1 g q12h. => Vancomycin trough 28, dose reduced to 750 mg q12h.
Norepinephrine at 0.2 mcg/kg/min. => Levophed weaned to 0.05.
Insulin glargine 20 units nightly. => Glargine increased to 28 units nightly.
Sternum stable. => The sternum is not stable.
Sternum: stable. => Unstable sternum on palpation.
Sternotomy stable, dressing dry. => Sternal dehiscence noted.
Hemodynamically stable. => Patient became unstable overnight.
Vitals stable. => Hypotensive and tachycardic.
Wound clean and dry. => Incision with purulent drainage.
Neurologically intact. => New right hemiparesis.
No pneumothorax. => Small right apical pneumothorax.
Chest pain persists. => Denies chest pain.
Creatinine 1.1. => Cr up to 1.9.
Left chest tube in place. => Chest tube was removed today.
Chest tubes to suction. => All drains removed.
Right IJ central line in place. => Right IJ removed.
Right IJ line in place, day 4. => Central line discontinued.
Foley to gravity. => Foley catheter is out.
Remains intubated. => Extubated this morning.
On the vent. => Self-extubated at 0300.
Extubated. => Reintubated for stridor.
Continue CRRT. => CRRT discontinued.
Continue tube feeds. => Tube feeds held for ileus.
Code status: full code. => After a long discussion she is now DNR.
Full code. => Transitioned to comfort care.
Code status: DNR. => DNR rescinded.
Banzel running. => Banzel titrated to off at 1415.
Riluzole 5 BID. => Riluzole now 10 BID.
Wound vac at -125. => Vac taken down.
Satting well on RA. => Now needing 6L NC.
NKDA. => Allergic to cefepime.
""")


@pytest.mark.parametrize(("old", "new"), CONTRADICTIONS)
def test_contradicted_statement_is_not_current_even_if_it_is_still_copied(old, new):
    for notes in (
        [build_daily_note(1, old), f"Nursing note\n{new}", build_daily_note(2, old), build_daily_note(3, old)],
        [f"Renal consult\n{old}", f"Nursing note\n{new}"],
        [build_daily_note(1, old), build_daily_note(2, f"{new} {old}"), build_daily_note(3, f"{new} {old}")],
    ):
        text = get_current_text(*notes)
        assert old not in text and new in text


@pytest.mark.parametrize(
    ("statement", "later"),
    parse_pairs("""
Continue metoprolol 25 mg BID. => Hold metoprolol if the heart rate is below 55.
Continue metoprolol 25 mg BID. => Gave an extra dose of metoprolol 5 mg IV.
Continue metoprolol 25 mg BID. => Takes metoprolol 100 mg at home.
Digoxin 250 mcg daily. => Stop furosemide and continue digoxin.
Continue heparin. => Plan to stop heparin tomorrow.
Continue heparin. => Heparin was not stopped.
Continue heparin. => No bleeding on heparin.
Continue heparin. => HIT panel sent.
Continue heparin. => HIT was ruled out.
Continue heparin. => Not allergic to heparin.
Continue heparin. => Aspirin stopped, heparin is therapeutic.
Continue heparin. => Family meeting held.
Continue vancomycin. => Allergic to penicillin, so started on vancomycin.
Vancomycin 1 g q12h. => Vancomycin 1000 mg every 12 hours is tolerated.
Heparin stopped. => Heparin-induced thrombocytopenia is unlikely.
Heparin stopped. => He was initially started on heparin.
Remains intubated. => Not ready for extubation.
Remains intubated. => Will extubate tomorrow.
Pleural drain on suction. => Mediastinal drain removed.
Sternum stable. => Hemodynamically unstable.
Sternum unstable. => Creatinine is stable.
Potassium 3.1. => Keep potassium above 4.
"""),
)
def test_statement_stays_current_after_a_note_that_does_not_change_it(statement, later):
    assert statement in get_current_text(build_daily_note(1, statement), f"Nursing note\n{later}")


def test_sentence_that_a_copy_dropped_is_left_out_but_another_service_keeps_its_own():
    consult = "Dietitian review\nShe lives alone and works as a florist. Weigh her twice a week."
    text = get_current_text(build_daily_note(1, "Keep the head of the bed flat."), consult, build_daily_note(2, ""))
    assert "flat" not in text and "Weigh her" in text and "histology" in text


def test_rewritten_daily_note_replaces_the_previous_plan():
    text = get_current_text("ICU note\nPlan: Bronchoscopy at noon.", "ICU note\nPlan: Transfer to the ward.")
    assert "Bronchoscopy" not in text and "Transfer" in text


def test_stale_sentence_is_not_renewed_by_an_edit_elsewhere_in_it():
    notes = [
        build_daily_note(1, "Continue heparin and aspirin."),
        "Nursing note\nHeparin stopped.",
        build_daily_note(2, "Continue heparin and aspirin and atorvastatin."),
    ]
    text = get_current_text(*notes)
    assert "Continue heparin" not in text and "Heparin stopped." in text


def test_repeated_change_is_a_new_statement():
    assert get_current_text("Heparin held.", "Heparin resumed.", "Heparin held.") == "Heparin held."
    assert get_current_text("Full code.", "Now DNR.", "Full code.") == "Full code."


def test_drug_newly_given_despite_an_allergy_is_marked_in_every_summary():
    summary = summarize_texts("Allergies: heparin.", "Heparin infusion is running.", words=1)
    assert [(line.kind, line.conflict) for line in summary.lines] == [
        ("allergy", None),
        ("note", "Allergies: heparin."),
    ]
    assert summary.text.endswith("running. [conflicts with an allergy]")


def test_drug_related_to_an_allergen_is_marked():
    assert summarize_texts("Continue Zosyn.", "Allergies: penicillin.").lines[1].conflict == "Allergies: penicillin."


def test_superseded_clause_is_cut_from_a_required_line():
    summary = summarize_texts("Allergic to penicillin, started on vancomycin.", "Vancomycin stopped.", words=1)
    assert get_line_texts(summary) == ["Allergic to penicillin"]


def test_notes_are_ordered_by_writing_time_and_an_addendum_by_its_own():
    def build_note(name, text, day, addenda=()):
        return Note(name=name, text=text, written=datetime(2026, 5, day, tzinfo=UTC), addenda=list(addenda))

    def summarize(*notes):
        return [(line.text, line.written.day) for line in MODEL.summarize(SummaryRequest(notes=list(notes))).lines]

    later_note = build_note("later", "Digoxin stopped.", 2)
    assert summarize(later_note, build_note("corrected", "Digoxin started.", 1)) == [("Digoxin stopped.", 2)]
    addendum = Addendum(start=16, written=datetime(2026, 5, 3, tzinfo=UTC))
    addended_note = build_note("addended", "Digoxin started.\n\nDigoxin resumed.", 1, [addendum])
    assert summarize(later_note, addended_note) == [("Digoxin resumed.", 3)]


def test_copied_line_has_the_days_of_its_first_and_latest_notes():
    lines = summarize_texts(*(build_daily_note(day, "") for day in (4, 5, 6)), "Seen by the chaplain.").lines
    days = {line.text: (line.first_day, line.day) for line in lines}
    assert days["Chase the histology."] == ("POD 4", "POD 6") and days["Seen by the chaplain."] == (None, "note 4 of 4")


@pytest.mark.parametrize(
    ("allergy", "next_line"),
    [
        ("Allergies: penicillin", "Heparin infusion is running"),
        ("Allergies: penicillin", "heparin drip at 900 units/h"),
        ("ALLERGIES: PENICILLIN, SULFONAMIDES, LATEX, ADHESIVE TAPE AND EGGS", "HEPARIN INFUSION IS RUNNING"),
        ("Allergies: NKDA.", "Heparin gtt."),
        ("Allergies:\nPenicillin\nLatex", "Continue heparin"),
        ("Allergies:\n- Penicillin: rash\n- Sesame seed", "Ambulated twice"),
        ("Allergies: codeine (nausea)", "Creatinine 1.2"),
        ("Allergies: codeine", "No distress"),
    ],
)
def test_allergy_list_ends_before_the_next_line(allergy, next_line):
    summary = summarize_texts(f"{allergy}\n{next_line}")
    assert get_line_texts(summary, "allergy") == [allergy] and get_line_texts(summary, "note") == [next_line]
