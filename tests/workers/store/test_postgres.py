"""PostgreSQL as sites run it: behind PgBouncer, with another encoding, or with a restricted role."""

import secrets
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import text

from deploy.local.pgbouncer import PgBouncer
from tests.support import hl7
from tests.support.commands import run_cli
from tests.support.services import run_test_service
from tocsin.common.errors import SetupError, UnavailableError
from tocsin.config.settings import Settings
from tocsin.store.database import Database, MissingPrivilegeError
from tocsin.store.schema_version import open_database, upgrade_schema
from tocsin.tools.doctor.service_checks import check_database

SETTINGS_QUERY = (
    "SELECT current_setting('idle_in_transaction_session_timeout'), current_setting('lock_timeout'), "
    "current_setting('jit')"
)
EXPECTED_SETTINGS = ("10s", "15s", "off")


@pytest.fixture(scope="module", params=["session", "transaction"])
def pgbouncer(request, postgres, tmp_path_factory):
    with run_test_service(PgBouncer, tmp_path_factory, postgres=postgres, pool_mode=request.param) as service:
        yield service


def read_server_settings(database):
    with database.read() as transaction:
        return tuple(transaction.fetch_rows(text(SETTINGS_QUERY))[0])


def find_doctor_faults(url):
    return [result for result in check_database(Settings(database=url)) if result.status == "fault"]


def test_direct_connection_has_the_timeouts_unless_its_url_sets_them(postgres):
    with closing(Database(postgres.get_url())) as database:
        with database.read() as transaction:
            transaction.rollback()
        assert read_server_settings(database) == EXPECTED_SETTINGS
    with closing(Database(f"{postgres.get_url()}?options=-c%20lock_timeout%3D3s")) as database:
        assert read_server_settings(database) == ("10s", "3s", "off")


def test_pipeline_runs_through_pgbouncer(pgbouncer, postgres, create_harness):
    url = pgbouncer.get_pooled_url(postgres.create_database())
    harness = create_harness(url).send_inputs(hl7.build_results(0, potassium=7))
    assert [transition for transition, *_ in harness.get_alert_history()] == ["raised"]
    assert find_doctor_faults(url) == []


def test_timeouts_follow_each_transaction_and_reach_no_other_client(pgbouncer, postgres):
    url = pgbouncer.get_pooled_url(postgres.create_database())
    with closing(Database(url)) as database:
        assert read_server_settings(database) == EXPECTED_SETTINGS
        # Under transaction pooling, this client takes the server connection that `database` has just used.
        with psycopg.connect(url) as other_client:
            assert other_client.execute(SETTINGS_QUERY).fetchone() == ("0", "0", "on")
            assert read_server_settings(database) == EXPECTED_SETTINGS


def test_idle_transaction_loses_its_locks_through_pgbouncer(pgbouncer, postgres):
    with closing(Database(pgbouncer.get_pooled_url(postgres.create_database()))) as database:
        with pytest.raises(UnavailableError), database.write() as stalled_transaction:
            stalled_transaction.acquire_advisory_lock("test")
            stalled_transaction.execute(text("SET LOCAL idle_in_transaction_session_timeout = 50"))
            with database.write() as transaction:
                transaction.acquire_advisory_lock("test")
        assert read_server_settings(database) == EXPECTED_SETTINGS


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_database_that_is_not_utf8_is_refused(postgres, encoding):
    url = postgres.create_database(f"ENCODING '{encoding}' TEMPLATE template0")
    with pytest.raises(SetupError, match=f"encoding is {encoding}, and UTF8 is required"):
        open_database(url, create=True)
    assert "--encoding=UTF8" in find_doctor_faults(url)[0].detail


def test_client_encoding_of_the_environment_is_ignored(postgres, monkeypatch):
    monkeypatch.setenv("PGCLIENTENCODING", "LATIN1")
    with closing(Database(postgres.get_url())) as database, database.read() as transaction:
        assert transaction.fetch_column(text("SELECT CAST(:name AS text)"), name="億") == ["億"]


class RestrictedRole:
    """A role that does not own its database."""

    def __init__(self, postgres):
        self.owner_url, self._name = postgres.create_database(), f"worker_{secrets.token_hex(4)}"
        self.url = self.owner_url.replace("//tocsin:", f"//{self._name}:")
        self.execute_as_owner(f"CREATE ROLE {{role}} LOGIN PASSWORD '{postgres.password}'")

    def execute_as_owner(self, statements):
        with psycopg.connect(self.owner_url, autocommit=True) as connection:
            connection.execute(statements.format(role=self._name))


@pytest.mark.parametrize("privilege", ["CREATE", "ALL"])
def test_role_that_cannot_create_tables_gets_the_remedy(postgres, privilege):
    role = RestrictedRole(postgres)
    role.execute_as_owner(f"REVOKE {privilege} ON SCHEMA public FROM PUBLIC")
    with closing(Database(role.url)) as database, pytest.raises(MissingPrivilegeError, match=r"schema.*the owner"):
        upgrade_schema(database)


def test_doctor_names_missing_privileges_and_the_documented_grants_suffice(postgres, create_harness):
    role = RestrictedRole(postgres)
    run_cli("db", "upgrade", "--db", role.owner_url)
    assert "permission denied for table alembic_version" in find_doctor_faults(role.url)[0].detail
    role.execute_as_owner(
        "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role};"
        "REVOKE UPDATE, DELETE ON audit, seals FROM {role}; REVOKE DELETE ON outbox FROM {role}"
    )
    assert [fault.detail for fault in find_doctor_faults(role.url)] == ["the role lacks DELETE on outbox; USAGE on ids"]
    role.execute_as_owner("GRANT DELETE ON outbox TO {role}; GRANT USAGE ON SEQUENCE ids TO {role}")
    assert find_doctor_faults(role.url) == []
    harness = create_harness(role.url).send_inputs(hl7.build_results(0, potassium=7))
    assert harness.get_alert_history() and harness.run_relays() == {}
