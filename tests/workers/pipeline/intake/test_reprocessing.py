"""`tocsin reprocess`, on SQLite and PostgreSQL. Times are minutes after `hl7.START`."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select

from tests.support import hl7
from tests.support.commands import run_cli, run_cli_json
from tocsin.common.clock import StoredArrivalTime
from tocsin.config.senders import SenderRegistry
from tocsin.pipeline.intake.parsing import Origin, parse_hl7
from tocsin.pipeline.intake.reprocessing import MessageFilter, Reprocessor
from tocsin.pipeline.intake.writer import store_inputs
from tocsin.store import inputs, tables
from tocsin.store.audit_queries import iterate_audit_entries
from tocsin.tools.audit_replay.alert import replay_alert

UTC_PLUS_2 = {"timezone": "Etc/GMT-2"}
UTC_MINUS_5 = {"timezone": "Etc/GMT+5"}
CODE_MAP = "code,maps_to,unit\nK,potassium,mmol/L\n2823-3,potassium,mmol/L\n"


def get_time(minutes):
    return hl7.get_time(minutes).timestamp()


def build_result(value, at=0, sent=None, status="F", code="K^^L", unit="mmol/L", patient="1", zone_hours=0, **header):
    """A potassium result without an order number, whose times are local to `zone_hours` and have no offset."""

    def format_local(minutes):
        return hl7.format_time(minutes + 60 * zone_hours).removesuffix("+0000")

    sent = at if sent is None else sent
    obx = hl7.build_segment("OBX", f2="NM", f3=code, f5=value, f6=unit, f11=status, f14=format_local(at))
    return sent, hl7.build_message(
        hl7.build_msh(minutes=sent, sent=format_local(sent), **header), hl7.build_pid(patient), obx
    )


def build_coded_result(value, **options):
    return build_result(value, code="2823-3^^LN", **options)


def receive_messages(harness, *messages):
    for minutes, payload in messages:
        arrival = StoredArrivalTime(get_time(minutes), get_time(minutes))
        batch = parse_hl7(payload, Origin("topic/0/0", is_bus=True), arrival, SenderRegistry(harness.settings))
        store_inputs(harness.database, harness.context.audit_log, batch)
        harness.advance_to(minutes)


def run_reprocessor(harness, at=300, dry_run=False, **filters):
    harness.advance_to(at)
    report = Reprocessor(harness.context, MessageFilter(**filters), "engineer", dry_run=dry_run).run()
    harness.advance_to(at)
    return report


def count_rows(harness, table):
    with harness.database.read() as transaction:
        return transaction.fetch_column(select(func.count()).select_from(table))[0]


def assert_alert_replays(harness):
    (raised,) = harness.get_events("alert.raised")
    result = replay_alert(harness.context, raised["alert_id"])
    assert result["ok"] and result["inputs_read_again"], result


@pytest.fixture
def original_harness(create_harness, database_url):
    return create_harness(database_url)


@pytest.fixture
def reconfigure(create_harness, database_url, tmp_path):
    (code_map := tmp_path / "codes.csv").write_text(CODE_MAP)
    return lambda **settings: create_harness(database_url, code_map=code_map, **settings)


@pytest.fixture(params=[1, inputs.PAGE_SIZE], ids=["page_per_message", "one_page"])
def _page_size(request, monkeypatch):
    monkeypatch.setattr(inputs, "PAGE_SIZE", request.param)


@pytest.mark.parametrize(
    ("message", "settings"),
    [
        (build_result(7), {}),
        (build_coded_result(7, unit="local"), {}),
        (build_coded_result(7, unit="local", status="P"), {}),
        (build_coded_result(7, unit="local", status="C"), {}),
        (build_coded_result(7, zone_hours=2), UTC_PLUS_2),
        (build_coded_result(7, processing="T"), {"accept_processing_ids": ["T"]}),
    ],
    ids=["code", "unit", "preliminary_unit", "corrected_unit", "future_time", "ignored"],
)
def test_dropped_value_is_added_once_and_alerts(original_harness, reconfigure, message, settings):
    receive_messages(original_harness, message)
    assert run_reprocessor(original_harness).values_added == 0 and not original_harness.get_events("alert")
    updated_harness = reconfigure(**settings)

    row_counts = count_rows(updated_harness, tables.facts), count_rows(updated_harness, tables.audit)
    assert run_reprocessor(updated_harness, dry_run=True).values_added == 1
    assert (count_rows(updated_harness, tables.facts), count_rows(updated_harness, tables.audit)) == row_counts

    assert run_reprocessor(updated_harness).values_by_measurement == {"potassium": 1}
    assert updated_harness.get_latest_values() == {"potassium": 7} and updated_harness.get_alert_transitions(
        "critical_potassium"
    ) == ["raised"]
    assert run_reprocessor(updated_harness).messages_changed == 0
    assert_alert_replays(updated_harness)
    actions = [
        row
        for row in iterate_audit_entries(updated_harness.database, updated_harness.settings, "GH/1", None)
        if row["kind"] == "action"
    ]
    assert [row["detail"] for row in actions] == [{"verb": "reprocess", "by": "engineer"}]


@pytest.mark.usefixtures("_page_size")
@pytest.mark.parametrize(("first", "second", "expected"), [(7, 4, []), (4, 7, ["raised"]), (7, 7.1, ["raised"])])
def test_only_the_latest_value_alerts(original_harness, reconfigure, first, second, expected):
    receive_messages(original_harness, build_result(first), build_result(second, at=100))
    updated_harness = reconfigure()
    assert run_reprocessor(updated_harness).values_added == 2
    assert (
        updated_harness.get_latest_values() == {"potassium": second}
        and updated_harness.get_alert_transitions("critical_potassium") == expected
    )
    if expected:
        assert_alert_replays(updated_harness)


def test_stale_value_is_added_without_an_alert(original_harness, reconfigure):
    receive_messages(original_harness, build_result(7))
    updated_harness = reconfigure()
    assert run_reprocessor(updated_harness, at=5 * 24 * 60).values_added == 1
    assert updated_harness.get_latest_values() == {"potassium": 7} and not updated_harness.get_events("alert")


def test_corrected_timezone_duplicates_no_value(original_harness, reconfigure):
    receive_messages(original_harness, build_coded_result(4, zone_hours=-5), build_result(7, at=1, zone_hours=-5))
    updated_harness = reconfigure(**UTC_MINUS_5)
    assert run_reprocessor(updated_harness).values_added == 1
    assert_alert_replays(updated_harness)


def test_only_the_future_part_of_a_series_is_added(original_harness, reconfigure):
    series = [hl7.build_obx("heart_rate", 70, f14=hl7.format_time(minutes)[:-5]) for minutes in (120, 0, -120)]
    receive_messages(
        original_harness,
        (0, hl7.build_message(hl7.build_msh(sent=hl7.format_time(120)[:-5]), hl7.build_pid(), *series)),
    )
    updated_harness = reconfigure(**UTC_PLUS_2)
    assert [run_reprocessor(updated_harness).values_added for _ in range(2)] == [1, 0]


def test_value_mapped_by_its_alternate_code_is_not_duplicated(original_harness, reconfigure):
    receive_messages(original_harness, build_result(4, code="K^^L^2823-3^^LN"))
    assert run_reprocessor(reconfigure()).messages_changed == 0


@pytest.mark.usefixtures("_page_size")
@pytest.mark.parametrize(("status", "expected"), [("W", {}), ("C", {"potassium": 4})])
@pytest.mark.parametrize(
    ("original", "revision", "settings"),
    [
        ({}, {}, {}),
        ({"code": "2823-3^^LN", "unit": "local"}, {"code": "2823-3^^LN"}, {}),
        ({"code": "2823-3^^LN", "zone_hours": 2}, {"code": "2823-3^^LN", "zone_hours": 2}, UTC_PLUS_2),
        (
            {"code": "2823-3^^LN", "unit": "local", "zone_hours": -5},
            {"code": "2823-3^^LN", "zone_hours": -5},
            UTC_MINUS_5,
        ),
    ],
    ids=["code", "unit", "east", "west"],
)
def test_later_revision_still_applies(original_harness, reconfigure, original, revision, settings, status, expected):
    receive_messages(
        original_harness, build_result(7, **original), build_result(4, sent=200, status=status, **revision)
    )
    updated_harness = reconfigure(**settings)
    assert run_reprocessor(updated_harness).values_added >= 1
    assert updated_harness.get_latest_values() == expected and not updated_harness.get_events("alert")
    assert run_reprocessor(updated_harness).messages_changed == 0


def test_withdrawal_after_the_timezone_was_corrected_still_applies(original_harness, reconfigure):
    receive_messages(original_harness, build_coded_result(7, unit="local", zone_hours=-5))
    updated_harness = reconfigure(**UTC_MINUS_5)
    receive_messages(updated_harness, build_coded_result("", sent=200, status="W", zone_hours=-5))
    assert [run_reprocessor(updated_harness).values_added for _ in range(2)] == [1, 0]
    assert updated_harness.get_latest_values() == {} and not updated_harness.get_events("alert")


def test_value_withdrawn_after_the_range_is_not_added(original_harness, reconfigure):
    receive_messages(original_harness, build_result(7), build_result("", sent=200, status="W"))
    assert run_reprocessor(reconfigure(), until=get_time(100)).messages_changed == 0


def test_resent_ignored_message_is_not_duplicated(original_harness, reconfigure):
    sent, payload = build_coded_result(7, processing="T")
    receive_messages(original_harness, (sent, payload))
    updated_harness = reconfigure(accept_processing_ids=["T"]).send_inputs(payload)
    assert run_reprocessor(updated_harness).messages_changed == 0 and updated_harness.get_alert_transitions(
        "critical_potassium"
    ) == ["raised"]


def test_message_with_changed_patient_key_is_skipped(original_harness, reconfigure):
    receive_messages(original_harness, build_result(7))
    report = run_reprocessor(reconfigure(authority_aliases={"GH": "OTHER"}))
    assert (report.values_added, report.messages_skipped) == (0, {"patient_changed": 1})


def test_filters_select_messages(original_harness, reconfigure):
    receive_messages(
        original_harness, build_result(4), build_result(4, at=10, patient="2"), build_result(4, at=20, source="POC")
    )
    updated_harness = reconfigure()
    expected_counts = [
        ({"since": get_time(10)}, 2),
        ({"until": get_time(10)}, 1),
        ({"sender": "POC"}, 1),
        ({"patient": "GH/1"}, 2),
        ({"patient": "GH/1", "sender": "LAB"}, 1),
    ]
    for filters, expected in expected_counts:
        assert run_reprocessor(updated_harness, dry_run=True, **filters).values_added == expected, filters


def test_patient_filter_reads_ignored_messages_and_skips_other_patients(original_harness, reconfigure):
    ignored_message = build_coded_result(4, at=20, processing="T")
    receive_messages(original_harness, build_result(4), build_result(4, at=10, patient="2"), ignored_message)
    (page,) = inputs.iterate_message_pages(original_harness.database, 0, {"GH/1"})
    assert [message.outcome for message in page] == ["ignored", "used"]
    assert run_reprocessor(reconfigure(accept_processing_ids=["P", "T"]), patient="GH/1").values_added == 2


def test_concurrent_runs_add_each_value_once(original_harness, reconfigure):
    receive_messages(original_harness, *(build_result(4, at=minutes) for minutes in range(20)))
    context = reconfigure().advance_to(30).context
    with ThreadPoolExecutor(3) as pool:
        reports = pool.map(lambda name: Reprocessor(context, MessageFilter(), name).run(), "abc")
        assert sum(report.values_added for report in reports) == 20
    assert count_rows(original_harness, tables.facts) == 40


def test_command_reports_purged_messages_and_dropped_values(harness):
    receive_messages(harness, build_result(7), build_result(7, at=100))
    harness.purge_messages(get_time(50))
    (report,) = run_cli_json("reprocess", "--db", harness.database_url)
    assert (report["messages_read"], report["messages_purged"]) == (1, 1)
    assert report["values_still_dropped"] == {"unmapped_code": 1}
    assert (
        "purged by retention, which cannot be read again: 1"
        in run_cli("reprocess", "--db", harness.database_url).stdout
    )
    assert "ISO 8601" in run_cli("reprocess", "--db", harness.database_url, "--since", "yesterday", status=2).stderr
