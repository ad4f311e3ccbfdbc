import pytest

from tests.support import hl7
from tests.support.harness import FailableInference
from tests.support.hl7 import build_note, build_report

pytestmark = pytest.mark.usefixtures("backbones")


def test_an_alert_quotes_its_sentence(harness):
    harness.send_inputs(build_note("Slept well. Echo shows a large effusion with tamponade. No bleeding."))
    (event,) = harness.events
    assert (event["condition"], event["priority"]) == ("tamponade", "critical")
    assert event["reasons"] == ['Note: "Echo shows a large effusion with tamponade."']


@pytest.mark.parametrize(
    "text",
    [
        "No evidence of tamponade",
        "There is no~pneumothorax.",
        "Cardiac catheterization planned. Pneumonia is improving. Tampon removed. Sepsis screen sent.",
        "",
        "...",
    ],
)
def test_negated_unrelated_or_empty_text_raises_no_alert(harness, text):
    assert harness.send_inputs(build_note(text)).events == [] and harness.outcome_counts == {"used": 1}


def test_a_new_complication_needs_only_a_name_and_matches_paraphrases(create_harness):
    harness = create_harness(complications={"bowel_obstruction": {}})
    harness.send_inputs(build_report("Dilated loops, in keeping with obstruction of bowel."), build_note("Tamponade."))
    assert [condition for *_, condition in harness.get_alert_history()] == ["bowel_obstruction", "tamponade"]


def test_copied_text_does_not_alert_twice_and_new_text_updates(harness):
    harness.send_inputs(
        *(
            build_note(text, minute, number=f"N{minute}")
            for minute, text in enumerate(["Tamponade.", "Tamponade.", "Tamponade is worse."])
        )
    )
    assert harness.get_alert_transitions("tamponade") == ["raised", "updated"]


@pytest.mark.parametrize("batch_size", [1, 10])
@pytest.mark.parametrize(
    ("later_message", "expected_transitions"),
    [
        (build_note("", 5, trigger="T11"), ["raised", "retracted"]),
        (build_note("Stable.", 5, trigger="T10", number="N2", parent="N1"), ["raised", "retracted"]),
        (build_note("No septic shock.", 5, trigger="T08"), ["raised", "retracted"]),
        (build_note("Family told.", 5, trigger="T06"), ["raised"]),
        (build_note("", 5, trigger="T03"), ["raised"]),
        (build_note("No septic shock.", 5, number="N2"), ["raised"]),
    ],
)
def test_only_cancelling_replacing_or_editing_a_note_retracts_its_alert(
    harness, later_message, expected_transitions, batch_size
):
    assert (
        harness.send_inputs(
            build_note("Septic shock suspected."), later_message, batch_size=batch_size
        ).get_alert_transitions("septic_shock")
        == expected_transitions
    )


def test_a_cancellation_that_arrives_first_is_kept(harness):
    assert (
        harness.send_inputs(build_note("", 5, trigger="T11"), build_note("Cardiac arrest."), batch_size=1).events == []
    )


def test_report_addenda_raise_and_retract_an_alert(harness):
    harness.send_inputs(
        build_report("Clear.", 1, status="P"),
        build_report("Clear.", 2),
        build_report("ADDENDUM: small right pneumothorax.", 3, status="C"),
    )
    harness.send_inputs(build_report("ADDENDUM: phoned to the ward.", 4, status="C"))
    assert harness.get_alert_transitions("pneumothorax") == ["raised"]
    harness.send_inputs(build_report("ADDENDUM: a skin fold. No pneumothorax.", 5, status="C"))
    assert harness.get_alert_transitions("pneumothorax") == ["raised", "retracted"]
    assert len(harness.patients["GH/1"]["documents"]) == 1


def test_an_outage_postpones_notes_but_not_cancellations(create_harness, inference):
    failable_inference = FailableInference(inference)
    harness = create_harness(inference=failable_inference).send_inputs(build_note("Cardiac arrest."))
    failable_inference.is_available = False
    harness.send_inputs(build_note("Tamponade.", 3, number="N2"), build_note("", 5, trigger="T11"))
    assert harness.get_alert_transitions("cardiac_arrest") == ["raised", "retracted"] and harness.outcome_counts == {
        "used": 3,
        "pending": 1,
    }
    failable_inference.is_available = True
    harness.retry_pending_work()
    assert harness.get_alert_transitions("tamponade") == ["raised"]


def test_a_pasted_sentence_never_alerts_twice_and_does_not_mask_a_new_sentence(harness):
    copied_sentence = "Day {}: bedside echo shows a large effusion with tamponade."
    harness.send_inputs(
        hl7.build_adt("A01", 0),
        hl7.build_note(copied_sentence.format(1), 10),
        hl7.build_note(copied_sentence.format(2).upper(), 20, number="N2"),
    )
    harness.send_inputs(
        hl7.build_adt("A03", 100),
        hl7.build_adt("A01", 3000, visit="V2"),
        hl7.build_note(copied_sentence.format(3), 3010, number="N3"),
    )
    assert harness.get_alert_transitions("tamponade") == ["raised", "resolved"]
    harness.send_inputs(
        hl7.build_note(f"Possible recurrent tamponade tonight. {copied_sentence.format(4)}", 3020, number="N4")
    )
    assert harness.get_events("alert")[-1]["reasons"] == ['Note: "Possible recurrent tamponade tonight."']


def test_a_copy_keeps_the_alert_when_its_original_is_cancelled(harness):
    harness.send_inputs(
        hl7.build_note("Echo shows tamponade."), hl7.build_note("Echo shows tamponade.", 5, number="N2")
    )
    harness.send_inputs(hl7.build_note("", 9, trigger="T11"))
    assert (
        "retracted" not in harness.get_alert_transitions("tamponade") and len(harness.patients["GH/1"]["alerts"]) == 1
    )
