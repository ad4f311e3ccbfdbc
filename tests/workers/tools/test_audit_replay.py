import pytest
from sqlalchemy import select

from tests.support import hl7
from tests.support.commands import run_cli, run_cli_json
from tests.support.harness import ALWAYS_PNEUMOTHORAX
from tests.support.images import build_dicom
from tocsin.store import tables
from tocsin.tools.audit_replay.alert import replay_alert


@pytest.fixture
def harness_with_alerts(create_harness, backbones):
    harness = create_harness(
        findings=ALWAYS_PNEUMOTHORAX,
        risks={"sepsis": {"threshold": 0.02}},
        units={"ICU": {"critical_values": {"potassium": {"high": 5.5}}}},
    )
    return harness.send_inputs(
        hl7.build_adt("A01", 0),
        hl7.build_results(1, creatinine=1, **hl7.NORMAL_VITALS),
        hl7.build_results(2, "old", potassium=6),
        hl7.build_merge("old", "1", 30),
        *(hl7.build_results(60 * hour, creatinine=hour, wbc=25, **hl7.SEPTIC_VITALS) for hour in (2, 3, 4)),
        hl7.build_results(120, sent=250, status="C", heart_rate=70),
        hl7.build_note("Echo shows tamponade.", 251),
        build_dicom(minutes=252),
    )


def get_raised_events(harness):
    return {event["condition"]: event for event in harness.get_events("alert.raised")}


def test_every_kind_of_alert_is_reproduced_after_a_policy_change(harness_with_alerts, create_harness):
    reconfigured = create_harness(
        harness_with_alerts.database_url, images={"inbox": harness_with_alerts.directory}, news2={"enabled": False}
    )
    events = get_raised_events(harness_with_alerts)
    assert events.keys() >= {
        "critical_potassium",
        "news2",
        "kdigo_kidney_injury",
        "sepsis",
        "tamponade",
        "pneumothorax",
    }
    for event in events.values():
        result = replay_alert(reconfigured.context, event["alert_id"])
        assert result["ok"] and result["inputs_read_again"] and not result["inputs_no_longer_kept"], result
        assert [result[key] for key in ("reason", "priority", "policy_version")] == [
            event["reasons"][0],
            event["priority"],
            event["policy_version"],
        ]


@pytest.mark.parametrize(
    ("column", "change", "expected_message"),
    [
        (tables.inputs.c.payload, (b"|135|", b"|136|"), "does not match the hash"),
        (tables.facts.c.body, (b"135.0", b"70.0"), "does not parse to the stored fact"),
    ],
)
def test_a_modified_input_or_fact_is_reported(harness_with_alerts, column, change, expected_message):
    table = column.table
    with harness_with_alerts.database.write() as transaction:
        for row_id, content in transaction.fetch_rows(select(table.c.id, column).where(column.is_not(None))):
            transaction.execute(table.update().where(table.c.id == row_id).values({column: content.replace(*change)}))
    (result,) = run_cli_json(
        "audit",
        "replay",
        get_raised_events(harness_with_alerts)["news2"]["alert_id"],
        "--db",
        harness_with_alerts.database_url,
        status=1,
    )
    assert expected_message in result["differences"][0]


def test_an_alert_is_recomputed_from_its_facts_after_its_messages_are_purged(harness_with_alerts):
    harness_with_alerts.purge_messages(hl7.get_time(10**4).timestamp())
    for event in get_raised_events(harness_with_alerts).values():
        result = replay_alert(harness_with_alerts.context, event["alert_id"])
        assert result["ok"] and result["inputs_no_longer_kept"] and not result["inputs_read_again"]
    assert (
        "no alert" in run_cli("audit", "replay", "nothing", "--db", harness_with_alerts.database_url, status=2).stderr
    )
