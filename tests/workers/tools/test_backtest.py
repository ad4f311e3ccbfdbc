import sqlite3
from contextlib import closing

import pytest

from tests.support import hl7
from tests.support.commands import run_cli, run_cli_json
from tests.support.harness import PipelineHarness
from tests.support.images import build_dicom
from tests.support.paths import ROOT
from tocsin.config.settings import read_settings_file
from tocsin.tools.backtest.comparison import Occurrence, find_differences
from tocsin_schemas.events import Priority

SITE_SETTINGS = """
mode = "live"
risks.sepsis.threshold = 0.02
findings.pneumothorax.threshold = 1e-4
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory, inference, backbones):
    """Alerts of every kind, with a merge, a correction, a clinician's action and a second day."""
    directory = tmp_path_factory.mktemp("site")
    url, config_path = f"sqlite:///{directory}/tocsin.db", directory / "site.toml"
    config_path.write_text(f'database = "{url}"\n{SITE_SETTINGS}')
    with closing(PipelineHarness(directory, url, inference, read_settings_file(config_path))) as harness:
        harness.send_inputs(
            hl7.build_results(1, creatinine=1, **hl7.NORMAL_VITALS),
            hl7.build_results(2, "old", potassium=7),
            hl7.build_merge("old", "1", 30),
            *(hl7.build_results(60 * hour, creatinine=hour, wbc=25, **hl7.SEPTIC_VITALS) for hour in (2, 3, 4)),
            hl7.build_results(120, sent=250, status="C", heart_rate=70),
            hl7.build_note("Echo shows tamponade. The sternal wound has dehisced.", 251),
            build_dicom(minutes=252),
            hl7.build_results(300, "2", sodium=123),
            hl7.build_results(360, "2", sodium=119),
        )
        harness.submit_action("resolve", 370, "critical_sodium")
        harness.send_inputs(hl7.build_results(380, "2", sodium=119), hl7.build_results(1500, "3", potassium=6.6))
    return harness


@pytest.fixture
def run_backtest(site, tmp_path):
    def run_with_candidate(candidate, *options, run=run_cli_json, **keywords):
        (tmp_path / "candidate.toml").write_text(candidate)
        config_path = site.directory / "site.toml"
        return run("backtest", tmp_path / "candidate.toml", "--config", config_path, *options, **keywords)

    return run_with_candidate


def list_differences(rows):
    return [
        (row["patient"], row["condition"], row["kind"], row["change"]) for row in rows if row["table"] == "differences"
    ]


def dump_database(site):
    with closing(sqlite3.connect(site.directory / "tocsin.db")) as connection:
        return list(connection.iterdump())


def test_unchanged_settings_reproduce_every_alert_and_page_and_write_nothing(site, run_backtest):
    dump, raised_events = dump_database(site), site.get_events("alert.raised")
    assert {event["evidence"][0]["kind"] for event in raised_events} == {"values", "model", "film", "note"}
    alerts, pages, summary = run_backtest(SITE_SETTINGS)
    live_pages = [
        event
        for event in site.get_events("alert.")
        if event["page"] and event["mode"] == "live" and event["type"] != "alert.escalated"
    ]
    assert pages["current"] == pages["candidate"] == len(live_pages)
    assert alerts["candidate"] == summary["recorded_alerts"] == summary["reproduced_alerts"] == len(raised_events)
    assert summary["additional_alerts"] == 0 and dump_database(site) == dump


def test_a_higher_limit_loses_the_page_for_an_onset_in_the_period(run_backtest, tmp_path):
    (tmp_path / "outcomes.csv").write_text("patient,condition,onset\nGH/3,Cardiac arrest,2026-05-05 10:00\n")
    options = ("--since", "2026-05-05", "--outcomes", tmp_path / "outcomes.csv")
    rows = run_backtest("critical_values.potassium.high = 7.5", *options)
    assert list_differences(rows) == [("GH/3", "critical_potassium", kind, "lost") for kind in ("alert", "page")]
    (onsets,) = (row for row in rows if row["table"] == "onsets")
    assert (onsets["caught_by"], onsets["current"], onsets["lost"]) == ("any_page", 1, 1)


def test_an_earlier_alert_still_gets_the_clinicians_action(run_backtest):
    rows = run_backtest("critical_values.sodium.low = 125")
    assert list_differences(rows) == [("GH/2", "critical_sodium", kind, "earlier") for kind in ("alert", "page")]
    assert rows[0]["shift_minutes"] == -60


def test_calibration_gains_a_page_in_live_mode(run_backtest):
    output = run_backtest("findings.pneumothorax.calibrated = true\nkafka.group = 'x'", run=run_cli)
    assert "page gained" in output.stdout and "alert gained" not in output.stdout
    assert "Not applied: kafka" in output.stderr


def test_new_prompts_score_stored_notes_and_images_again(run_backtest):
    candidate = "complications.open_wound.prompts = ['dehisced']\n"
    candidate += "findings.fluid = { prompts = ['pleural effusion'], threshold = 1e-4 }"
    assert set(list_differences(run_backtest(candidate))) == {
        ("GH/1", condition, "alert", "gained") for condition in ("open_wound", "fluid")
    }


def test_another_risk_model_gives_its_own_scores(run_backtest):
    weights_path = ROOT / "tests" / "models" / "risk" / "released" / "weights.safetensors"
    candidate = "risks.sepsis = { threshold = 0.02, priority = 'low' }\n"
    bundled_reasons, released_reasons = (
        {row["reason"] for row in run_backtest(text) if row["table"] == "differences" and row["condition"] == "sepsis"}
        for text in (candidate, f"{candidate}models.risk_weights = '{weights_path}'")
    )
    assert bundled_reasons and released_reasons - bundled_reasons


def test_a_risk_that_no_model_predicts_is_named(run_backtest):
    assert "these risks: transfusion" in run_backtest("risks.transfusion.threshold = 0.1", run=run_cli).stderr


def test_an_alert_that_stays_open_is_not_reported_as_lost():
    def build_alert(raised_hour, ended_hour):
        return Occurrence("alert", "GH/1", "sepsis", raised_hour * 3600, Priority.HIGH, "", ended_hour * 3600)

    several, one = [build_alert(10, 12), build_alert(20, 22), build_alert(50, 52)], [build_alert(0, 30)]
    assert [difference.change for difference in find_differences(several, one)] == ["earlier", "joined", "lost"]
    assert [difference.change for difference in find_differences(one, several)] == ["later", "split", "gained"]


@pytest.mark.parametrize(
    ("candidate", "options", "message"),
    [
        ("risk.sepsis.threshold = 0.1", (), "risk: unknown setting"),
        ("risks.sepsis.threshold = 7", (), "risks.sepsis.threshold"),
        ("", ("--since", "2030-01-01"), "no inputs in that period"),
    ],
)
def test_invalid_request_is_rejected(run_backtest, candidate, options, message):
    assert message in run_backtest(candidate, *options, run=run_cli, status=2).stderr
