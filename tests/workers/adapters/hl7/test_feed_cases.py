"""The HL7 cases of the shared feeds directory."""

import json

import pytest

from tocsin.config.settings import load_settings

VITAL_SIGN_CONDITIONS = {
    f"critical_{name}" for name in ("heart_rate", "systolic_bp", "mean_bp", "spo2", "respiratory_rate")
}


def assert_expected_results(harness, file_name, expected):
    for patient, values in expected.get("observations", {}).items():
        latest_values = harness.get_latest_values(patient)
        assert {name: latest_values.get(name) for name in values} == pytest.approx(values), file_name
    raised = {(patient, condition) for change, patient, condition in harness.get_alert_history() if change == "raised"}
    for patient, conditions in expected.get("alerts", {}).items():
        for condition in conditions:
            accepted = {condition, *(VITAL_SIGN_CONDITIONS if condition == "news2" else ())}
            assert any((patient, name) in raised for name in accepted), (file_name, condition)
    for patient in expected.get("no_alerts", ()):
        assert patient in harness.patients, file_name
        assert [condition for other, condition in raised if other == patient] == [], file_name


@pytest.mark.parametrize("subdirectory", ["", "with-code-map"])
def test_feed_cases_give_their_expected_results(shared_data, create_harness, subdirectory):
    directory = shared_data / "cases" / "feeds" / subdirectory
    entries = json.loads((directory / "expected.json").read_text()).items()
    cases = {name: expected for name, expected in entries if name.endswith(".hl7")}
    assert cases
    settings = {"code_map": load_settings(directory / "site.toml").code_map} if subdirectory else {}
    harness = create_harness(**settings).send_inputs(*((directory / name).read_bytes() for name in cases))
    assert harness.outcome_counts == {"used": len(cases)}
    for name, expected in cases.items():
        assert_expected_results(harness, name, expected)
