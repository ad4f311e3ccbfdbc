import sqlite3
import subprocess
import sys

import pytest

from tests.support import hl7, images
from tests.support.commands import run_cli, run_cli_json


@pytest.fixture
def feed_directory(tmp_path):
    directory = tmp_path / "feed"
    directory.mkdir()
    messages = [
        hl7.build_adt("A01", -70),
        *(hl7.build_results(minute, **hl7.NORMAL_VITALS) for minute in (0, 30, 200)),
        hl7.build_results(210, potassium=7),
    ]
    (directory / "1 stay.hl7").write_bytes(b"\n".join(messages))
    (directory / "2.hl7").write_bytes(messages[1])
    (directory / "3.txt").write_text("not a message")
    (directory / ".DS_Store").write_text("metadata")
    return directory


def test_patients_risk_and_audit_commands_agree_with_ingest(feed_directory, tmp_path):
    database_options = ("--db", f"sqlite:///{tmp_path}/x.db")
    *events, summary = run_cli_json("ingest", feed_directory, *database_options)
    assert summary.items() >= {"type": "summary", "used": 5, "duplicate": 1, "ignored": 0, "quarantined": 1}.items()
    assert [event["type"] for event in events] == ["risk.updated"] * 4 + ["alert.raised"]
    assert (
        events[-1].items()
        >= {
            "patient": "GH/1",
            "condition": "critical_potassium",
            "priority": "critical",
            "time": "2026-05-04T11:30:00Z",
        }.items()
    )

    (patient,) = run_cli_json("patients", *database_options)
    assert (
        patient["observations"]["potassium"].items()
        >= {"value": 7, "unit": "mmol/L", "time": "2026-05-04T11:30:00+00:00"}.items()
    )
    assert "critical_potassium" in run_cli("patients", *database_options).stdout

    hourly_rows = run_cli_json("risk", feed_directory)
    assert [row["time"][11:16] for row in hourly_rows] == ["07:00", "08:00", "09:00", "10:00", "11:00", "12:00"]
    assert hourly_rows[0]["risks"]["sepsis"] == {"6h": None, "12h": None, "24h": None}
    assert not any(risk for risks in hourly_rows[0]["risks"].values() for risk in risks.values())
    assert hourly_rows[-1]["risks"]["sepsis"]["6h"] == pytest.approx(patient["risks"]["sepsis"]["6h"], abs=1e-4)

    assert "MSH" in run_cli_json("quarantine", "list", *database_options)[0]["reason"]
    run_cli("quarantine", "replay", *database_options, status=1)
    assert "alert" in run_cli("audit", "show", "--alert", events[-1]["alert_id"], *database_options).stdout
    assert "intact" in run_cli("audit", "verify", *database_options).stdout
    (verification,) = run_cli_json("audit", "verify", *database_options)
    assert list(verification) == ["ok", "rows", "sealed_blocks", "unsealed_blocks", "published_heads", "head", "faults"]
    with sqlite3.connect(tmp_path / "x.db") as connection:
        connection.executescript("DROP TRIGGER audit_no_update; UPDATE audit SET kind = 'x' WHERE kind = 'alert'")
    assert "FAULT" in run_cli("audit", "verify", *database_options, status=1).stdout


def test_inspect_reports_each_message_and_stores_nothing(feed_directory, tmp_path):
    (feed_directory / "4.dcm").write_bytes(images.build_dicom(ViewPosition="LL"))
    rows = run_cli_json("inspect", feed_directory, cwd=tmp_path)
    expected = {
        "file": str(feed_directory / "1 stay.hl7"),
        "index": 1,
        "message_type": "ORU^R01",
        "control_id": "c0",
        "obx_count": 5,
    }
    assert rows[1].items() >= expected.items()
    assert rows[1]["patient_ids"][0].items() >= {"id": "1", "authority": "GH"}.items()
    assert "MSH" in rows[-2]["error"] and rows[-1]["out_of_scope"] == "not a frontal view"
    assert list(tmp_path.iterdir()) == [feed_directory]


def test_input_text_cannot_inject_markup_or_terminal_escapes(tmp_path):
    (tmp_path / "a.hl7").write_bytes(hl7.build_adt("A01", 0, "[bold]x[/y]", location="\x1b[2JICU"))
    output = run_cli("inspect", tmp_path / "a.hl7").stdout
    assert "GH/[bold]x[/y]" in output and "\x1b" not in output


def test_score_reports_the_status_of_each_file(backbones, tmp_path):
    for name, content in {
        "a.dcm": images.build_dicom(PatientAge=None),
        "b.dcm": images.build_dicom(Modality="CT"),
        "c.png": b"junk",
    }.items():
        (tmp_path / name).write_bytes(content)
    rows = run_cli_json("score", tmp_path, "--finding", "Pleural effusion", "--finding", "mass")
    assert [row["status"] for row in rows] == ["scored", "not_scored", "not_scored"]
    assert list(rows[0]["findings"]) == ["Pleural effusion", "mass"] and rows[0]["flags"] == ["age_unknown"]
    assert rows[0]["reason"] is None and all(row["reason"] and not row["findings"] for row in rows[1:])


def test_demo_ranks_alerts_and_leaves_no_files(backbones, tmp_path):
    output = run_cli("demo", cwd=tmp_path, env={"TOCSIN_KAFKA__SERVERS": "unused", "TOCSIN_MODE": "live"}).stdout
    assert "Simulated" in output and "not scored" not in output
    assert output.index("CRITICAL") < output.index("HIGH")
    assert {"tamponade", "sepsis", "news2", "critical_potassium"} <= set(output.split()), output
    assert "SIM/0006, after bypass surgery, on norepinephrine, alerted" in output and "h before the mean" in output
    assert "No evidence" not in output and list(tmp_path.iterdir()) == []


def test_offline_demo_reports_unscored_images_and_still_alerts(tmp_path):
    events = run_cli_json("demo", env={"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)})
    assert "could not be loaded" in next(event for event in events if event["type"] == "study.not_scored")["reason"]
    assert {"news2", "sepsis"} <= {event.get("condition") for event in events}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ingest", "absent"], "no such file or directory: absent"),
        (["patients", "--db", "x.db"], "must be a URL"),
        (["audit", "verify", "--db", "sqlite:///absent.db"], "no database at"),
        (["patients", "--db", "sqlite:///site.toml"], "not a SQLite database"),
        (["--config", "absent.toml", "patients"], "cannot read the settings file"),
        (["patients", "--config", "site.toml"], "timezone"),
    ],
)
def test_setup_error_prints_one_line(tmp_path, arguments, message):
    (tmp_path / "site.toml").write_text('timezone = "Mars/Olympus"\n' + "#" * 200)
    error = run_cli(*arguments, status=2, cwd=tmp_path).stderr
    assert message in error and error.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["site.toml"]


def test_db_upgrade_is_idempotent(database_url):
    assert run_cli_json("db", "upgrade", "--db", database_url) == run_cli_json("db", "upgrade", "--db", database_url)
    assert run_cli_json("patients", "--db", database_url) == []


def test_help_imports_no_slow_dependency():
    script = (
        "import sys, tocsin.cli; print([name for name in ('numpy', 'pydantic', 'sqlalchemy') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
