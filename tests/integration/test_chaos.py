"""A short run of `make chaos`, and tests of the checker with injected bugs."""

from contextlib import closing

import psycopg
import pytest

from tests.chaos import checker
from tests.chaos.bugs import is_window_open
from tests.chaos.cluster import Cluster
from tests.chaos.evidence import Evidence
from tests.chaos.faults import FAULTS, build_schedule
from tests.chaos.feed import Feed
from tests.chaos.running import build_rounds, run_rounds
from tests.chaos.triton_faults import enable_triton_faults
from tests.support import hl7
from tests.support.commands import wait_until


@pytest.fixture
def run_chaos(kafka, postgres, faulty_triton, tmp_path):
    def run_on_cluster(rounds, seed, workers, relays, bugs=(), **options):
        with closing(Cluster((kafka, postgres, faulty_triton), tmp_path / str(seed), workers, relays, bugs)) as cluster:
            return run_rounds(cluster, rounds, seed, **options)

    return run_on_cluster


def tamper_with_database(run, statement):
    with psycopg.connect(run.database) as connection:
        connection.execute("SET session_replication_role = replica")
        assert connection.execute(statement).rowcount
    return run


@pytest.mark.timeout(1200)
def test_faults_lose_no_data_and_checker_detects_tampering(run_chaos, shared_data):
    names = [name for name in FAULTS if name not in ("Triton restart", "all workers killed")]
    rounds = build_rounds(Feed(shared_data, 5000, seed=1), build_schedule(len(names), 1, names))
    baseline = checker.read_final_state(run_chaos(rounds, None, workers=1, relays=1))
    # The model upgrade writes the repository again.
    with enable_triton_faults():
        faulted = run_chaos(rounds, 1, workers=3, relays=1)
    assert not checker.count_violations(faulted) and not list(
        checker.find_differences(checker.read_final_state(faulted), baseline)
    )
    assert faulted.paged and baseline.image_scores and len(baseline.charts) > 100

    tamper_with_database(faulted, "UPDATE audit SET detail = detail || ' ' WHERE kind = 'alert'")
    tamper_with_database(faulted, "DELETE FROM alerts WHERE condition = 'news2'")
    tamper_with_database(faulted, "DELETE FROM facts WHERE kind = 'link'")
    tamper_with_database(faulted, "UPDATE charts SET body = (SELECT body FROM charts WHERE body IS NOT NULL LIMIT 1)")
    tamper_with_database(faulted, "UPDATE dead_letters SET subject = 'CINC/other' WHERE stage = 'notes'")
    tamper_with_database(faulted, "UPDATE studies SET is_unread = false WHERE patient ^@ 'CINC/POISON-imaging'")
    tamper_with_database(faulted, "DELETE FROM alerts WHERE patient ^@ 'CINC/POISON-risk'")
    assert {
        *checker.count_violations(faulted),
        *checker.find_differences(checker.read_final_state(faulted), baseline),
    } >= {
        "the audit chain is broken",
        "an alert on the topic was never committed",
        "a fact differs from the baseline run's",
        "a patient's risks differ",
        "a poison input of notes was not dead-lettered",
        "a good input was dead-lettered by notes",
        "a dead-lettered study is not on the worklist",
        "a critical value after a poison input, or in a compressed record, did not page",
    }


def test_checker_compares_only_alerts_that_are_independent_of_arrival_order(create_harness, postgres):
    harness = create_harness(postgres.create_database())
    harness.send_inputs(hl7.build_results(0, heart_rate=170, mean_bp=45, hemoglobin=12, potassium=7))
    harness.send_inputs(hl7.build_results(1, heart_rate=155, hemoglobin=8))
    conditions = {condition for *_, condition in harness.get_alert_history()}
    assert {"critical_heart_rate", "critical_hemoglobin"} <= conditions
    final_state = checker.read_final_state(Evidence(harness.database_url, "", {}, [], [], 0))
    assert final_state.critical_alerts == {("GH/1", "critical_mean_bp"), ("GH/1", "critical_potassium")}


def build_timed_fault(fault, bug):
    """Delay `fault` until the race window of `bug` is open, so that it always loses data."""

    def inject_in_window(cluster, rng):
        wait_until(lambda: is_window_open(cluster.directory, bug), 60)
        fault.inject(cluster, rng)

    return fault._replace(inject=inject_in_window)


@pytest.mark.checker
@pytest.mark.parametrize(
    ("bugs", "fault", "expected"),
    [
        (
            ["acknowledge-first", "offsets-first"],
            "all workers killed",
            {"a record on the bus has no outcome", "a message that mllp acknowledged is not stored as used"},
        ),
        (["outbox-first"], "killed relays", {"an alert's events are missing from the topic, or out of order"}),
    ],
)
def test_checker_detects_data_lost_through_injected_bugs(run_chaos, shared_data, monkeypatch, bugs, fault, expected):
    for bug in bugs:
        monkeypatch.setitem(FAULTS, bug, build_timed_fault(FAULTS[fault], bug))
    rounds = build_rounds(Feed(shared_data, 1200 * len(bugs), seed=2), bugs)
    assert expected <= checker.count_violations(run_chaos(rounds, 2, 1, 1, bugs, timeout_s=5)).keys()


@pytest.mark.checker
def test_checker_detects_a_missing_fence(run_chaos, shared_data):
    rounds = build_rounds(Feed(shared_data, 2400, seed=2), ["dead destination"] * 2)
    assert "a fact was decided on twice" in checker.count_violations(
        run_chaos(rounds, 2, 2, 1, ["no-fence"], timeout_s=5)
    )
