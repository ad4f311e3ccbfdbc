import pytest

from tests.support.hl7 import build_note, build_report

pytestmark = pytest.mark.usefixtures("backbones")

FIRST_NOTE = "VF arrest at 0312, shocked twice, amiodarone given."


@pytest.mark.parametrize(
    ("later_text", "expected_alert_count"),
    [
        (FIRST_NOTE, 1),
        ("VF arrest at 0312, shocked twice, amiodarone given, family aware.", 1),
        ("Admitted with cardiac arrest, on cooling.", 1),
        ("VF arrest at 1540, shocked twice, amiodarone given.", 2),
        (f"{FIRST_NOTE} Coded again this evening.", 2),
    ],
)
def test_after_a_resolve_only_another_event_alerts(harness, later_text, expected_alert_count):
    harness.send_inputs(build_note(FIRST_NOTE)).submit_action("resolve", 1)
    harness.send_inputs(build_note(later_text, 800, number="N2"))
    assert harness.get_alert_transitions("cardiac_arrest").count("raised") == expected_alert_count


def test_a_known_condition_alerts_at_its_first_mention(harness):
    harness.send_inputs(build_note("Admitted with septic shock."))
    assert harness.get_alert_transitions("septic_shock") == ["raised"]


def test_a_worsening_pages_once_after_an_acknowledgement(harness):
    harness.send_inputs(build_note("Small left pneumothorax.")).submit_action("acknowledge", 1)
    harness.send_inputs(build_note("CXR shows a pneumothorax.", 2, number="N2"))
    harness.send_inputs(build_note("Enlarging pneumothorax.", 3, number="N3")).submit_action("acknowledge", 4)
    harness.send_inputs(build_note("The pneumothorax is larger.", 5, number="N4"))
    page_reasons = [event["reasons"][0] for event in harness.get_events("alert.") if event["page"]]
    assert page_reasons == ['Note: "Small left pneumothorax."', 'Note: "Enlarging pneumothorax."']


@pytest.mark.parametrize(
    ("text", "expected_pages"),
    [("Acute subarachnoid hemorrhage.", ["stroke"]), ("Acute stroke. Large GI bleed.", ["stroke", "bleeding"])],
)
def test_an_intracranial_hemorrhage_pages_once(harness, text, expected_pages):
    events = harness.send_inputs(build_note(text)).get_events("alert.raised")
    assert [event["condition"] for event in events] == ["stroke", "bleeding"]
    assert [event["condition"] for event in events if event["page"]] == expected_pages


def test_an_addendum_that_neither_affirms_nor_denies_retracts_nothing(harness):
    harness.send_inputs(
        build_report("Right pneumothorax.", 1), build_report("ADDENDUM: history of pneumothorax.", 2, status="C")
    )
    assert harness.get_alert_transitions("pneumothorax") == ["raised"]
