import sqlite3
import stat
import threading
import time
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text

from deploy.local.service import find_free_port
from tests.support import hl7
from tocsin.common.clock import ManualClock
from tocsin.common.errors import SetupError, UnavailableError
from tocsin.domain.patients.facts import Results, StudyPointer
from tocsin.store import schema_version, tables, work_queue
from tocsin.store.array_parameters import build_bound_in_clause, build_in_clause
from tocsin.store.database import ConflictError, Database
from tocsin.store.leases import Lease, LeaseLostError, LeaseManager
from tocsin.store.work_queue import Lane, NewFact


def test_migrations_match_declared_tables_and_are_idempotent(database):
    schema_version.upgrade_schema(database)
    with database.read() as transaction:
        assert compare_metadata(MigrationContext.configure(transaction.connection), tables.metadata) == []
    assert schema_version.get_revision(database) == schema_version.REVISIONS[-1]


def test_newer_schema_revision_is_rejected(database, database_url):
    with database.write() as transaction:
        transaction.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match="newer"):
        schema_version.open_database(database_url, create=True)


def test_failed_transaction_rolls_back_and_error_omits_row_values(database):
    with pytest.raises(ConflictError) as raised, database.write() as transaction:
        transaction.insert(tables.links, [("a", "b")])
        transaction.insert(tables.charts, [("GH/MARKER", None, b"", 0.0, "")] * 2)
    assert "MARKER" not in str(raised.value)
    with database.read() as transaction:
        assert transaction.fetch_rows(select(tables.links)) == []


def test_lease_is_exclusive_and_expired_holder_cannot_commit(database):
    with (
        LeaseManager(database, -1).hold("risk") as expired_lease,
        LeaseManager(database, 60).hold("risk") as current_lease,
    ):
        with database.write() as transaction:
            expired_lease.acquire(transaction, ["a", "b"])
        with database.write() as transaction:
            current_lease.acquire(transaction, ["b", "c"])
        with LeaseManager(database, 60).hold("risk") as competing_lease, database.write() as transaction:
            competing_lease.acquire(transaction, ["b", "d"])
        assert (current_lease.subjects, competing_lease.subjects) == ({"b", "c"}, {"d"})
        with pytest.raises(LeaseLostError), database.write() as transaction:
            transaction.insert(tables.links, [("a", "b")])
            expired_lease.release_or_raise(transaction)
    with database.read() as transaction:
        assert transaction.fetch_rows(select(tables.links)) == []


def test_renewal_extends_a_lease_and_an_exception_releases_it(database):
    leases = LeaseManager(database, 60)
    with pytest.raises(ZeroDivisionError), leases.hold("risk") as lease:
        with database.write() as transaction:
            lease.acquire(transaction, ["a"])
            transaction.execute(tables.leases.update().values(expires=0))
        leases.renew()
        with database.read() as transaction:
            assert transaction.fetch_column(select(tables.leases.c.expires))[0] > time.time()
        _ = 1 / 0
    with database.read() as transaction:
        assert transaction.fetch_rows(select(tables.leases)) == []


def test_work_is_claimed_by_priority_then_arrival(database):
    pointer = StudyPointer("{}", patient="", sent=0)
    with database.write() as transaction:
        work_queue.add_facts(
            transaction,
            [NewFact(index, f"k{index}", 0, pointer, priority) for index, priority in enumerate((1, 1, 0, 1))],
        )
    claimed_ids = []
    for _ in range(3):
        with LeaseManager(database, 60).hold("imaging") as lease, database.write() as transaction:
            claimed_ids.append(
                [item.stored_fact.input_id for item in work_queue.claim_items(transaction, lease, Lane.IMAGING, 2)]
            )
    assert claimed_ids == [[2, 0], [1, 3], []]


def test_concurrent_workers_process_each_item_once_in_per_patient_order(database):
    with database.write() as transaction:
        work_queue.add_facts(
            transaction, [NewFact(index, "", 0, Results((), patient=f"p{index % 7}", sent=0)) for index in range(300)]
        )
    processed_ids = []

    def drain_queue():
        while len(processed_ids) < 300:
            with LeaseManager(database, 60).hold("risk") as lease:
                with database.write() as transaction:
                    items = work_queue.claim_items(transaction, lease, Lane.RISK, 3)
                processed_ids.extend(item.stored_fact.input_id for item in items)
                with database.write() as transaction:
                    work_queue.delete_items(transaction, items)
                    lease.release_or_raise(transaction)

    threads = [threading.Thread(target=drain_queue) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for patient in range(7):
        assert [index for index in processed_ids if index % 7 == patient] == list(range(patient, 300, 7))


def test_sql_metacharacters_in_patient_id_are_stored_verbatim(create_harness, database_url):
    patient = 'x\'); DROP TABLE facts;-- %s :a "{é}"'
    harness = create_harness(database_url).send_inputs(
        hl7.build_results(0, patient, potassium=7), hl7.build_results(-90, patient, potassium=4)
    )
    assert harness.get_alert_history() == [("raised", f"GH/{patient}", "critical_potassium")]


def test_array_parameters_match_special_characters_exactly(database):
    texts = ["NULL", "", " a ", "a,b", '"', "\\", '\\"', "{x}", "new\nline", "é肺", "1"]
    with database.write() as transaction:
        transaction.insert(tables.secrets, [(value, value.encode() + b"\0\xff") for value in texts])
        names, in_clause = select(tables.secrets.c.name), build_bound_in_clause(tables.secrets.c.name, "names")
        for value in texts:
            assert transaction.fetch_column(names.where(in_clause), names={value, "absent"}) == [value]
            assert transaction.fetch_column(
                names.where(build_in_clause(tables.secrets.c.value, [value.encode() + b"\0\xff"]))
            ) == [value]
        assert transaction.fetch_column(names.where(in_clause), names=[]) == []


def test_new_sqlite_file_has_mode_0600(tmp_path):
    schema_version.open_database(f"sqlite:///{tmp_path}/new.db", create=True).close()
    assert stat.S_IMODE((tmp_path / "new.db").stat().st_mode) == 0o600


def test_unreachable_server_raises_unavailable_error_without_the_password():
    with (
        pytest.raises(UnavailableError) as raised,
        Database(f"postgresql://me:hunter2@127.0.0.1:{find_free_port()}/x").read(),
    ):
        pass
    assert "hunter2" not in str(raised.value)


def test_sqlite_without_unhex_is_rejected_before_a_file_is_created(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 40, 1))
    with pytest.raises(SetupError, match=r"3\.41 or later"):
        Database(f"sqlite:///{tmp_path}/new.db")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def manual_clock_database(database_url):
    with closing(schema_version.open_database(database_url, create=True, clock=ManualClock(1000))) as database:
        with database.write() as transaction:
            work_queue.add_facts(transaction, [NewFact(1, "key", 0, Results((), patient="patient", sent=0))])
        yield database


def claim_items_at(database, now, lease_s=0):
    database.clock.advance_to(now)
    with database.write() as transaction:
        return work_queue.claim_items(transaction, Lease("risk", lease_s), Lane.RISK, 10)


def test_lease_expires_on_the_injected_clock(manual_clock_database):
    claimed_counts = [len(claim_items_at(manual_clock_database, now, lease_s=60)) for now in (1000, 1059, 1060)]
    assert claimed_counts == [1, 0, 1]


def test_postponed_item_backs_off_on_the_injected_clock(manual_clock_database):
    database, now = manual_clock_database, 1000
    items = claim_items_at(database, now)
    for delay_s in (1, 2, 4, 8, 16, 30, 30):
        with database.write() as transaction:
            work_queue.postpone_items(transaction, items)
        now += delay_s
        assert not claim_items_at(database, now - 0.5)
        items = claim_items_at(database, now)
        assert items
    with database.read() as transaction:
        assert work_queue.get_oldest_item_ages(transaction) == {"risk": now - 1000}
