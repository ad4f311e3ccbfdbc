import pytest

from tests.support.summaries import get_line_texts, summarize_texts
from tocsin_models.summary.topics import TOPICS


def summarize_with_no_budget(*texts, **request):
    return summarize_texts(*texts, words=1, weights=dict.fromkeys(TOPICS, 0), **request)


@pytest.mark.parametrize(
    "sentence",
    """VF arrest at 0312, ROSC after 4 minutes.
Now s/p PEA arrest on the ward.
Found unresponsive without a pulse, CPR started.
No warning before the cardiac arrest this morning.
Brief episode of torsades requiring defibrillation.
Returned to the OR overnight for evacuation of clot.
Required reoperation for a bowel obstruction.
Taken to the OR again for an anastomotic revision.
Mediastinal exploration for high drain output.
Bleeding from the trach site was controlled with packing.
Hemoglobin fell to 6.1, transfused 3 units PRBC.
Known CKD, dialysis started today.
Started on CVVH for volume overload.
Did not respond to diuretics and required hemodialysis.
History of diabetes and had a cardiac arrest in the ED.
Bilirubin peaked at 14.
Peak troponin was 32 ng/mL.
Re-intubated for respiratory failure.
Head CT shows an acute subdural hematoma.
CTA confirmed PE.
Placed on VV ECMO.
Plan: CVVHDF started via a femoral catheter.
Taken back for washout.
Shocked x2.
Hyperdense left MCA.
Rapid response called for stridor.
ALT reached a high of 3,100.
Needed another trip to the operating room.
Massive transfusion protocol activated.
Emergency tracheostomy for airway obstruction.""".splitlines(),
)
def test_event_survives_every_weight_and_budget(sentence):
    summary = summarize_with_no_budget("Comfortable overnight.", sentence, "Seen by the chaplain.")
    assert get_line_texts(summary) == [sentence] and summary.lines[0].event and summary.is_over_budget


@pytest.mark.parametrize(
    "sentence",
    """No further bleeding.
Denies melena or hematemesis.
Would return to the OR if the output stays high.
Dialysis is not indicated.
Not a candidate for ECMO.
Concern for pulmonary embolism.
Stroke in 2015.
PMH: myocardial infarction, seizures.
ESRD on dialysis.
Risks including bleeding, infection, stroke and death were discussed.
The patient was taken back to the operating room and placed supine.
The heart was arrested with cardioplegia.
Switch back to oral or enteral dosing.
High risk for reintubation.
Bleeding precautions.
Stroke education provided.
No indication for emergent intervention.
Consent covered stroke, bleeding and reoperation.
Keppra for seizure prophylaxis.""".splitlines(),
)
def test_denied_hypothetical_or_remote_event_is_not_an_event(sentence):
    assert summarize_with_no_budget(sentence).lines == []


def test_event_is_listed_once_from_its_first_note_and_again_when_it_recurs():
    first, second = "VF arrest at 0312.", "VF arrest at 1840."
    summary = summarize_with_no_budget(first, f"{first} Sedated.", "Recovering from the arrest.", second)
    assert [(line.text, line.citations[0].file) for line in summary.lines] == [(first, "0"), (second, "3")]
    assert get_line_texts(summarize_with_no_budget(first, "Sedated.", second, known=1)) == [second]


def test_diagnosis_is_listed_again_only_in_another_wording():
    first, second = "Acute left MCA infarct.", "CT head with a subarachnoid hemorrhage."
    assert get_line_texts(summarize_with_no_budget(first, "Aspirin for the MCA infarct.", second)) == [first, second]


def test_second_operation_is_kept_and_one_arrest_in_three_sentences_is_one_line():
    operations = ["Taken back to OR for a washout.", "Taken back to OR for closure."]
    assert get_line_texts(summarize_with_no_budget(*operations)) == operations
    assert summarize_with_no_budget("PEA arrest. CPR for 4 minutes. ROSC obtained.").text == "PEA arrest."


def test_event_that_has_ended_is_marked_and_followed_by_its_end():
    assert (
        summarize_with_no_budget("CRRT started.", "CRRT stopped.").text == "CRRT started. [superseded]\nCRRT stopped."
    )


def test_event_loses_the_clause_that_is_superseded():
    summary = summarize_with_no_budget("VT arrest, lidocaine 2 mg/min started.", "Lidocaine off.")
    assert summary.text == summary.lines[0].citations[0].quote == "VT arrest"


def test_worst_value_of_a_series_is_kept_with_the_latest():
    summary = summarize_with_no_budget(*(f"Lactate {value}." for value in (2.1, 8.4, 3.0, 1.2)))
    assert [(line.text, line.event, line.is_superseded) for line in summary.lines] == [
        ("Lactate 8.4.", "peak", True),
        ("Lactate 1.2.", None, False),
    ]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Large hematemesis.", "CT shows a retroperitoneal hematoma."],
        ["Left pneumothorax.", "Right pneumothorax."],
        ["Respiratory arrest after sedation.", "VF arrest in the scanner."],
        ["Acute left MCA infarct.", "MRI also shows a subarachnoid hemorrhage."],
    ],
)
def test_different_events_of_one_type_in_adjacent_sentences_are_both_kept(sentences):
    assert get_line_texts(summarize_with_no_budget(" ".join(sentences))) == sentences


def test_treatment_in_the_next_sentence_is_not_another_event():
    assert summarize_with_no_budget("Large hematemesis. Transfused 4 units PRBC.").text == "Large hematemesis."
