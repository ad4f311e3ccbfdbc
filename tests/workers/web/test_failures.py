"""How dead letters, backlogs, sender clocks and database write failures are reported to operators."""

import resource
import time
from contextlib import closing

import pytest
from sqlalchemy import select, text

from tests.support import hl7
from tests.support.board import RunningBoard, get_current_minute
from tests.support.commands import run_cli, run_cli_json, wait_until
from tests.support.views import get_status_view
from tocsin.config.settings import Settings
from tocsin.store import tables, work_queue
from tocsin.store.dead_letters import add_dead_letter
from tocsin.store.schema_version import open_database
from tocsin.tools.doctor.service_checks import check_database

REJECT_SCORES_TRIGGER = """CREATE TRIGGER reject BEFORE INSERT ON facts WHEN NEW.kind = 'note_scores'
    BEGIN SELECT RAISE(ABORT, 'rejected'); END"""


def execute_sql(database, statement):
    with database.write() as transaction:
        transaction.execute(text(statement))


@pytest.fixture
def isolated_board(tmp_path, backbones):
    with closing(RunningBoard(tmp_path)) as board:
        yield board


def test_dead_letters_are_listed_replayed_and_dismissed_through_the_api(isolated_board):
    board, now = isolated_board, get_current_minute()
    admin, clinician = board.create_client("admin", name="oncall"), board.create_client("clinician")
    execute_sql(board.database, REJECT_SCORES_TRIGGER)
    board.send_inputs(hl7.build_note("Echo shows tamponade.", now, "Marker9"))
    with board.database.write() as transaction:
        intake_dead_letter = add_dead_letter(transaction, "intake", "hl7/0", "offsets 3 to 9 were deleted")
    intake, note = clinician.get("/api/dead-letters").json()["dead_letters"]
    assert (note["stage"], note["patient"], intake["replayable"]) == ("notes", "GH/Marker9", False)
    wait_until(lambda: "2 items could not be processed (intake: 1, notes: 1)." in admin.get("/readyz").text)
    assert not any("Marker9" in admin.get(path).text for path in ("/readyz", "/metrics", "/api/operations"))
    page = admin.get("/operations").text
    assert "GH/Marker9" in page and f'"replay-dead-letter-{note["id"]}"' in page
    assert (
        f'"replay-dead-letter-{intake_dead_letter.id}"' not in page
        and "Replay all" not in clinician.get("/operations").text
    )
    assert "may be incomplete" in clinician.get("/patient", params={"key": "GH/Marker9"}).text

    assert clinician.post("/api/dead-letters/replay", json={"all": True}).status_code == 403
    for body, expected in (({}, 422), ({"ids": [1], "all": True}, 422), ({"ids": [10**9]}, 404)):
        assert admin.post("/api/dead-letters/discard", json=body).status_code == expected
    execute_sql(board.database, "DROP TRIGGER reject")
    assert (
        admin.post("/api/dead-letters/replay", json={"all": True}).json()["outcome"] == "1 replayed, 1 not replayable"
    )
    wait_until(lambda: "tamponade" in clinician.get("/api/alerts").text)
    assert (
        admin.post("/api/dead-letters/discard", json={"ids": [intake_dead_letter.id]}).json()["outcome"]
        == "1 discarded"
    )
    assert "oncall: replay dead letter" in clinician.get("/audit", params={"key": "GH/Marker9"}).text
    wait_until(lambda: admin.get("/readyz", params={"strict": True}).is_success)


def test_ingest_reports_dead_letters_and_the_command_line_resolves_them(tmp_path, backbones):
    url = f"sqlite:///{tmp_path}/tocsin.db"
    for document_id in "AB":
        (tmp_path / f"{document_id}.hl7").write_bytes(hl7.build_note("Echo shows tamponade.", number=document_id))
    with closing(open_database(url, create=True)) as database:
        execute_sql(database, REJECT_SCORES_TRIGGER)
        assert run_cli_json("ingest", *tmp_path.glob("*.hl7"), "--db", url, status=1)[-1]["dead_lettered"] == 2
        first, second = run_cli_json("dead-letters", "list", "--db", url, status=1)
        run_cli("dead-letters", "discard", "--db", url, status=2)
        assert run_cli_json("dead-letters", "discard", first["id"], "--db", url)[0]["outcome"] == "discarded"
        assert "1 replayed" in run_cli("dead-letters", "replay", "--all", "--db", url).stdout
        assert run_cli_json("dead-letters", "list", "--db", url) == []
        with database.read() as transaction:
            assert transaction.fetch_rows(select(tables.work.c.fact_id, tables.work.c.lane)) == [
                (second["id"], "notes")
            ]


def test_an_idle_worker_reports_database_write_failures(isolated_board):
    client = isolated_board.create_client("viewer")
    wait_until(lambda: client.get("/readyz").is_success)
    resource.prlimit(isolated_board.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    # Another stage's failed write can cause a 503 before the next write probe runs.
    wait_until(lambda: "SQLITE_IOERR" in client.get("/readyz").json()["parts"]["database"])
    assert client.get("/readyz").status_code == 503
    assert 'tocsin_part_up{part="database"} 0.0' in client.get("/metrics").text
    assert "The database refuses writes" in client.get("/operations").text and client.get("/healthz").is_success
    with client.stream("GET", "/events") as events:
        assert "refuses writes" in next(line for line in events.iter_lines() if line.startswith("data"))
    resource.prlimit(isolated_board.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    wait_until(lambda: client.get("/readyz").is_success)


@pytest.mark.parametrize(
    ("minutes", "expected_text", "expected_status"), [(-20, "min behind", "warning"), (180, "are dropped", "fault")]
)
def test_a_wrong_sender_clock_is_shown(isolated_board, minutes, expected_text, expected_status):
    isolated_board.send_inputs(hl7.build_results(get_current_minute() + minutes, **hl7.NORMAL_VITALS))
    client = isolated_board.create_client("viewer")
    (feed,) = wait_until(lambda: client.get("/api/operations").json()["feeds"])
    assert feed["clock_offset_s"] == pytest.approx(60 * minutes, abs=90)
    assert expected_text in client.get("/operations").text
    with client.stream("GET", "/events") as events:
        assert expected_text in next(line for line in events.iter_lines() if line.startswith("data"))
    metrics = client.get("/metrics").text
    assert 'tocsin_sender_clock_offset_seconds{clock="message",sender="LAB"}' in metrics
    assert f'tocsin_sender_future_values{{sender="LAB"}} {float(minutes > 0)}' in metrics
    assert {result.check: result.status for result in check_database(isolated_board.settings)}[
        "clock:LAB"
    ] == expected_status


def test_doctor_reports_a_read_only_database(postgres):
    url = postgres.create_database()
    with closing(open_database(url, create=True)) as database:
        execute_sql(database, f'ALTER DATABASE "{database.engine.url.database}" SET default_transaction_read_only = on')
    assert [result.check for result in check_database(Settings(database=url)) if result.status == "fault"] == [
        "database writes"
    ]


@pytest.mark.parametrize(
    ("priority", "expected"), [(work_queue.ROUTINE, "Vital signs and results"), (work_queue.BACKGROUND, "Risk scores")]
)
def test_backlog_warning_names_the_queue_of_retried_work(create_harness, database_url, priority, expected):
    harness = create_harness(database_url).send_inputs(hl7.build_adt("A01", 0))
    with harness.database.write() as transaction:
        transaction.insert(tables.work, [(10**9, "risk", priority, 1, "GH/1", time.time() - 600, 0.0, 4)])
    assert f"{expected} are 10 min behind. Being retried: 1 of 1." in get_status_view(harness.context)["warnings"]
