"""Unit profiles, and what an ICU shows without a page."""

from datetime import datetime

import pytest
from pydantic import ValidationError

from tests.support import hl7
from tests.support.hl7 import NORMAL_VITALS, build_adt, build_results
from tests.support.views import get_ward_view
from tocsin.config.settings import Settings
from tocsin.domain.policy.model import Policy
from tocsin.domain.policy.profiles import classify_name

NO_MODELS = {"risks": {name: {"enabled": False} for name in Settings().policy.risks}}
NEWS2_7 = NORMAL_VITALS | {"heart_rate": 135, "respiratory_rate": 22, "spo2": 93}
HOUR = 60


@pytest.fixture
def harness(create_harness):
    return create_harness(**NO_MODELS).send_inputs(build_adt("A01", -1, location="MICU^1"))


def get_page_minutes(harness, condition=None):
    return [
        (datetime.fromisoformat(event["time"]) - hl7.START).total_seconds() / 60
        for event in harness.get_events("alert")
        if event["page"] and event["type"] != "alert.escalated" and condition in (None, event["condition"])
    ]


def get_bed(harness):
    (bed,) = get_ward_view(harness.context)["beds"]
    return bed


def get_priorities(harness):
    return {alert["condition"]: alert["priority"] for alert in get_bed(harness)["alerts"]}


def send_hourly(harness, name, values):
    return harness.send_inputs(*(build_results(index * HOUR, **{name: value}) for index, value in enumerate(values)))


def build_ventilation(minutes, mode):
    return hl7.build_oru(f"OBX|1|ST|20124-4^Ventilation mode^LN||{mode}||||||F", minutes=minutes)


ICU_NAMES = (
    "ICU|micu2|4ICU|CVICU|ICU-B|ICUA|TSICU|Neuro ICU|CCU|ITU|CSRU|Critical Care|Réanimation|Intensivstation 2|UCI"
)
WARD_NAMES = (
    "|7W|ED|PACU|HDU|IMCU|ICU Stepdown|ICU step-down|SDICU|POSTICU|Post-ICU|Non ICU|ICU overflow|Ventricular assist"
    "|Psychiatric intensive care|Critical care outreach|Terapia sub-intensiva|PICU|CICU waiting list"
)


@pytest.mark.parametrize(("names", "expected"), [(ICU_NAMES, "icu"), (WARD_NAMES, "ward")])
def test_the_profile_follows_the_unit_name(names, expected):
    profiles = {name: classify_name(name, False) or "ward" for name in names.split("|")}
    assert profiles == dict.fromkeys(profiles, expected)


def test_picu_is_an_icu_only_for_a_child():
    assert (classify_name("PICU", True), classify_name("PICU", False)) == ("icu", None)


def test_a_ward_name_outranks_ventilation(harness):
    harness.send_inputs(build_adt("A02", 0, location="Weaning"), build_ventilation(1, "Invasive"))
    assert get_page_minutes(harness.send_inputs(build_results(2, **NEWS2_7))) == [2]


def test_news2_is_low_in_an_icu_and_pages_on_transfer_to_a_ward(harness):
    harness.send_inputs(build_results(0, **NEWS2_7)).advance_to(59)
    assert (get_priorities(harness), get_page_minutes(harness)) == ({"news2": "low"}, [])
    assert (get_bed(harness)["profile"], get_bed(harness)["profile_source"]) == ("icu", "unit_name")
    harness.send_inputs(build_adt("A02", HOUR, location="7W^2"))
    assert (get_priorities(harness), get_page_minutes(harness)) == ({"news2": "critical"}, [HOUR])


def test_a_transfer_to_an_icu_replaces_a_critical_news2_alert(create_harness):
    harness = create_harness(**NO_MODELS).send_inputs(build_adt("A01", -1, location="7W"), build_results(0, **NEWS2_7))
    harness.send_inputs(build_adt("A02", 2, location="SICU"))
    assert (get_priorities(harness), get_page_minutes(harness)) == ({"news2": "low"}, [0])
    assert harness.get_events("alert.resolved")[0]["cause"] == "intensive_care"


def test_the_service_gives_the_profile_until_the_patient_moves(harness):
    def build_transfer(minutes, unit):
        return build_adt("A02", minutes, location=unit).replace(b"|" * 16, b"|" * 7 + b"CCM^Critical care" + b"|" * 9)

    harness.send_inputs(build_transfer(0, "4E"))
    assert (get_bed(harness)["profile"], get_bed(harness)["profile_source"]) == ("icu", "service")
    harness.send_inputs(build_results(1, **NEWS2_7), build_transfer(2, "7W"))
    assert (get_bed(harness)["profile"], get_page_minutes(harness)) == ("ward", [2])


@pytest.mark.parametrize(("mode", "expected_minutes"), [("Invasive", [30]), ("Non-invasive", [2])])
def test_only_invasive_ventilation_gives_the_icu_profile(harness, mode, expected_minutes):
    harness.send_inputs(build_adt("A02", 0, location="4E"), build_ventilation(1, mode), build_results(2, **NEWS2_7))
    assert get_page_minutes(harness.send_inputs(build_ventilation(30, "Off")), "news2") == expected_minutes


def test_peep_alone_does_not_give_the_icu_profile(harness):
    harness.send_inputs(build_adt("A02", 0, location="4E"), build_results(1, peep=8, **NEWS2_7))
    assert get_page_minutes(harness, "news2") == [1]


@pytest.mark.parametrize(("unit", "profile", "expected_minutes"), [("MICU", "ward", [0]), ("7W", "icu", [])])
def test_the_settings_override_the_profile(create_harness, unit, profile, expected_minutes):
    harness = create_harness(units={unit: {"profile": profile}}, **NO_MODELS)
    harness.send_inputs(build_adt("A01", -1, location=unit), build_results(0, **NEWS2_7))
    assert (get_page_minutes(harness), get_bed(harness)["profile_source"]) == (expected_minutes, "settings")


def test_only_a_stored_policy_may_lack_a_profile():
    stored_settings = Policy().dump_settings()
    assert Policy.from_complete(stored_settings).profile == "auto"
    del stored_settings["profile"]
    assert Policy.from_complete(stored_settings).profile is None
    with pytest.raises(ValidationError, match="profile"):
        Policy(units={"4E": {"profile": "hdu"}})


@pytest.mark.parametrize(
    ("name", "values", "expected_hours"),
    [
        ("mean_bp", [54, 70, 53, 70, 52, 70], [0]),
        ("mean_bp", [54, 70, 53, 54, 70], [0, 3]),
        ("mean_bp", [54, 70, 48, 70, 47, 70], [0, 2]),
        ("mean_bp", [30, 70, 45, 70], [0, 2]),
        ("mean_bp", [54, *[70] * 48, 54, 70], [0, 49]),
        ("spo2", [70, 97, 84, 97, 80, 97], [0, 4]),
        ("respiratory_rate", [5, 16, 46, 16], [0, 2]),
        ("heart_rate", [161, 90, 161, 90], [0, 2]),
        ("potassium", [6.6, 5, 6.6, 5], [0, 2]),
        ("lactate", [4.2, 2, 4.2, 2], [0, 2]),
    ],
)
def test_only_a_marginal_repeat_of_a_vital_sign_waits_for_a_second_reading(harness, name, values, expected_hours):
    assert get_page_minutes(send_hourly(harness, name, values)) == [hours * HOUR for hours in expected_hours]


def test_a_marginal_repeat_is_shown_and_pages_if_no_reading_follows(harness):
    assert get_priorities(send_hourly(harness, "mean_bp", [54, 70, 53])) == {"critical_mean_bp": "low"}
    assert get_page_minutes(harness.advance_to(4 * HOUR)) == [0, 2 * HOUR + 75]
    assert get_priorities(harness) == {"critical_mean_bp": "critical"}


@pytest.mark.parametrize(
    "message",
    [build_adt("A02", 90, location="SICU"), build_results(0, sent=90, status="C", mean_bp=74)],
    ids=["transfer", "correction"],
)
def test_a_page_to_another_unit_or_for_a_wrong_value_covers_no_repeat(harness, message):
    harness.send_inputs(build_results(0, mean_bp=54))
    harness.send_inputs(*([build_results(60, mean_bp=70)] if b"A02" in message else []), message)
    assert get_page_minutes(harness.send_inputs(build_results(120, mean_bp=53))) == [0, 120]


@pytest.mark.parametrize(("spo2", "expected_minutes"), [(98, [6]), (88, [1])])
def test_apnoea_on_a_ventilator_needs_a_second_reading_only_beside_a_normal_spo2(harness, spo2, expected_minutes):
    readings = (build_results(minutes, respiratory_rate=0, spo2=spo2) for minutes in (1, 6))
    harness.send_inputs(build_ventilation(0, "Invasive"), *readings)
    assert get_page_minutes(harness, "critical_respiratory_rate") == expected_minutes


@pytest.mark.parametrize(("systolic", "mean", "expected_minutes"), [(95, 53, [6]), (84, 53, [1]), (95, 50, [1])])
def test_a_marginal_mean_pressure_needs_a_second_reading_only_beside_an_adequate_systolic(
    harness, systolic, mean, expected_minutes
):
    readings = (build_results(minutes, systolic_bp=systolic, mean_bp=mean) for minutes in (1, 6))
    assert get_page_minutes(harness.send_inputs(*readings)) == expected_minutes


@pytest.mark.parametrize(
    ("first", "later", "is_resolved"),
    [({"pvco2": 84}, {"paco2": 45}, True), ({"paco2": 72}, {"pvco2": 50}, True), ({"paco2": 72}, {"pvco2": 78}, False)],
)
def test_either_pco2_resolves_hypercapnia(harness, first, later, is_resolved):
    harness.send_inputs(build_results(0, **first), build_results(HOUR, **later))
    assert [transition for transition, *_ in harness.get_alert_history()] == ["raised", *["resolved"] * is_resolved]


def test_kidney_injury_pages_from_stage_2_and_again_only_for_a_higher_stage(harness):
    send_hourly(harness, "creatinine", [1, 1.6, 2.1, 1, 1, 1, 2.1])
    assert (get_page_minutes(harness), get_priorities(harness)) == ([2 * HOUR], {"kdigo_kidney_injury": "high"})
    assert get_page_minutes(harness.send_inputs(build_results(7 * HOUR, creatinine=3.1))) == [2 * HOUR, 7 * HOUR]


@pytest.mark.parametrize(("location", "odds_ratio", "page_count"), [("ICU", 1e6, 0), ("ICU", 3, 1), ("7W", 1e6, 1)])
def test_a_risk_pages_in_an_icu_at_a_multiple_of_its_threshold_odds(create_harness, location, odds_ratio, page_count):
    risks = NO_MODELS["risks"] | {"sepsis": {"threshold": 1e-4}}
    harness = create_harness(risks=risks, news2={"enabled": False}, icu={"page_odds_ratio": odds_ratio})
    harness.send_inputs(build_adt("A01", -1, location=location), build_results(0, **hl7.SEPTIC_VITALS))
    assert (get_priorities(harness), len(get_page_minutes(harness))) == ({"sepsis": "high"}, page_count)


def test_an_overdue_escalation_does_not_replace_the_page_for_a_transfer(harness):
    harness.send_inputs(build_results(0, potassium=7), build_adt("A02", 600, location="SICU"))
    assert get_page_minutes(harness) == [0, 600]
    assert {event["location"] for event in harness.get_events("alert.escalated")} == {"MICU^1"}
