"""KDIGO, bleeding, SpO2 scale 2 and unverified values, each as a timeline."""

import pyarrow.parquet as pq
import pytest

from tests.support import hl7
from tests.support.hl7 import NORMAL_VITALS, build_results
from tocsin.config.settings import Settings
from tocsin.domain.alerts.drainage import compute_drainage
from tocsin.domain.alerts.kdigo import stage_by_creatinine, stage_by_urine
from tocsin.domain.policy.rules import BleedingRule

KDIGO, BLEEDING = "kdigo_kidney_injury", "postoperative_bleeding"


def build_series(values_by_hour):
    return [
        (3600.0 * hour, value)
        for hour, value in (values_by_hour.items() if isinstance(values_by_hour, dict) else enumerate(values_by_hour))
    ]


@pytest.mark.parametrize(
    ("values_by_hour", "stage"),
    [
        ({0: 1.1, 24: 1.39}, 0),
        ({0: 1.1, 48: 1.4}, 1),
        ({0: 1.1, 49: 1.4}, 0),
        ({0: 1.0, 168: 1.5}, 1),
        ({0: 1.0, 100: 1.4, 169: 1.5}, 0),
        ({0: 1.0, 72: 2.0}, 2),
        ({0: 1.0, 72: 3.0}, 3),
        ({0: 3.7, 24: 4.0}, 3),
        ({0: 5.0, 24: 5.1}, 0),
        ({0: 2.0, 24: 1.0}, 0),
    ],
)
def test_kdigo_by_creatinine(values_by_hour, stage):
    assert stage_by_creatinine(build_series(values_by_hour)).stage == stage


@pytest.mark.parametrize(
    ("values_by_hour", "weight", "stage"),
    [
        ([39] * 7, 80, 1),
        ([40] * 7, 80, 0),
        ([10] * 6, 80, None),
        ([39] * 13, 80, 2),
        ([23] * 25, 80, 3),
        ([0] * 13, 80, 3),
        ({0: 100, 4: 200, 8: 200}, 80, 0),
        ({0: 100, 14: 50}, 80, None),
        ([30] * 7, None, 0),
        ([20] * 7, None, 1),
    ],
)
def test_kdigo_by_urine(values_by_hour, weight, stage):
    staging = stage_by_urine(build_series(values_by_hour), weight)
    assert (staging and staging.stage) == stage


def test_kidney_injury_worsens_and_recovers(harness):
    for day, creatinine in {0: 1.0, 1: 1.4, 2: 2.2, 3: 1.6, 4: 1.35, 4.5: 1.1}.items():
        harness.send_inputs(build_results(1440 * day, creatinine=creatinine))
    events = [
        event
        for event in harness.get_events("alert")
        if event["condition"] == KDIGO and event["type"] != "alert.escalated"
    ]
    assert [(event["type"][6:], event["priority"]) for event in events] == [
        ("raised", "medium"),
        ("updated", "high"),
        ("resolved", "high"),
    ]
    assert events[0]["reasons"] == ["KDIGO stage 1: creatinine 1.4 mg/dL, up from 1 in 24 h"]


def test_a_corrected_baseline_retracts_and_a_late_one_raises(harness):
    harness.send_inputs(build_results(600, creatinine=1.4)).send_inputs(build_results(0, sent=610, creatinine=0.4))
    harness.send_inputs(build_results(0, sent=620, status="C", creatinine=1.4))
    assert harness.get_alert_transitions(KDIGO) == ["raised", "retracted"]


def test_normal_urine_output_does_not_resolve_a_creatinine_alert(harness):
    harness.send_inputs(build_results(0, creatinine=1), build_results(600, creatinine=1.6))
    harness.send_inputs(*(build_results(600 + 120 * step, urine_output=200) for step in range(1, 40)))
    assert harness.get_alert_transitions(KDIGO) == ["raised"]


@pytest.mark.parametrize(
    ("values_by_hour", "is_bleeding"),
    [
        ({1: 400}, True),
        ({1: 390}, False),
        ({2: 500}, False),
        ({1: 310, 2: 300}, True),
        ({0.25: 150, 0.5: 150, 0.75: 120}, True),
        (dict.fromkeys(range(1, 5), 200), True),
        (dict.fromkeys(range(1, 11), 190), False),
        (dict.fromkeys(range(1, 12), 190), True),
        ({-0.5: 900, 1: 50}, False),
    ],
)
def test_bleeding_since_the_end_of_surgery(values_by_hour, is_bleeding):
    shifted_series = [(time + 7200, value) for time, value in build_series(values_by_hour)]
    assert bool(compute_drainage(shifted_series, 7200, BleedingRule()).violations) is is_bleeding


def test_two_tubes_are_summed_from_the_end_of_surgery_and_the_alert_resolves(harness):
    surgery = hl7.build_segment("PR1", f3="CABG", f5=hl7.format_time(-240), f7=240)
    harness.send_inputs(hl7.build_adt("A01", 1) + b"\r" + surgery.encode(), build_results(-30, chest_tube_output=900))
    assert harness.get_alert_transitions(BLEEDING) == []
    harness.send_inputs(hl7.build_oru(*(hl7.build_obx("chest_tube_output", 220, f4=tube) for tube in "12"), minutes=60))
    harness.send_inputs(build_results(120, chest_tube_output=120), build_results(180, chest_tube_output=40))
    assert harness.get_alert_transitions(BLEEDING) == ["raised", "resolved"]
    assert harness.get_events("alert")[0]["reasons"] == ["Chest tubes drained 440 mL in the last 1 h (limit 400 mL/h)"]


def test_the_bleeding_rule_does_not_alert_for_most_real_stays(shared_data):
    rows = pq.read_table(shared_data / "icu" / "mimic4demo_outputevents.parquet").to_pylist()
    stays = {}
    for row in rows:
        if row["label"].startswith(("Chest Tube", "Mediastinal")):
            stays.setdefault(row["stay_id"], []).append((row["charttime"].timestamp(), row["value"]))
    has_alerted = [
        any(
            compute_drainage(sorted(samples)[:end], None, BleedingRule()).violations
            for end in range(1, len(samples) + 1)
        )
        for samples in stays.values()
    ]
    print(f"{sum(has_alerted)} of {len(has_alerted)} stays")
    assert len(has_alerted) > 15 and 0 < sum(has_alerted) < len(has_alerted) / 3


@pytest.mark.parametrize(
    ("spo2", "flow", "points"),
    [(83, 0, 3), (85, 0, 2), (87, 0, 1), (88, 0, 0), (97, 0, 0), (92, 2, 0), (93, 2, 1), (96, 2, 2), (97, 2, 3)],
)
def test_spo2_scale_2(create_harness, tmp_path, spo2, flow, points):
    (tmp_path / "codes.csv").write_text("code,maps_to\nSCALE,spo2_scale\n")
    harness = create_harness(code_map=tmp_path / "codes.csv")
    harness.send_inputs(
        hl7.build_oru(hl7.build_segment("OBX", f2="NM", f3="SCALE", f5=2, f11="F")),
        build_results(900, **NORMAL_VITALS | {"spo2": spo2, "oxygen_flow": flow}),
    )
    assert harness.get_events("risk")[-1]["news2"] == {
        "score": points + 2 * bool(flow),
        "missing": ["gcs"],
        "spo2_scale": 2,
    }


def send_monitor_spo2(harness, *spo2):
    return harness.send_inputs(
        *(build_results(minute, status="R", **NORMAL_VITALS | {"spo2": value}) for minute, value in enumerate(spo2))
    )


def test_intermittent_spo2_artefacts_do_not_page(harness):
    assert send_monitor_spo2(harness, 98, 60, 98, 55, 58, 61, 98, 60).get_alert_history() == []


def test_a_persistent_unverified_value_pages(harness):
    (alert,) = send_monitor_spo2(harness, 98, 88, 87, 88, 86, 87).get_events("alert")
    assert (alert["condition"], alert["time"][11:16]) == ("news2", "08:04")


def test_a_single_unverified_value_neither_persists_nor_delays_verified_ones(harness):
    send_monitor_spo2(harness, 60).send_inputs(build_results(10, temperature=37))
    assert harness.get_alert_history() == []
    (alert,) = harness.send_inputs(build_results(11, respiratory_rate=30)).get_events("alert")
    assert (alert["priority"], alert["reasons"]) == ("medium", ["NEWS2 at least 3: respiratory rate 30 /min (+3)"])


def test_an_unverified_laboratory_value_is_not_debounced(harness):
    assert harness.send_inputs(build_results(0, status="R", potassium=7)).get_alert_transitions(
        "critical_potassium"
    ) == ["raised"]


def test_a_mortality_rule_is_rejected():
    with pytest.raises(ValueError, match="cannot raise alerts"):
        Settings(risks={"mortality": {"horizon": "stay", "threshold": 0.5}})
