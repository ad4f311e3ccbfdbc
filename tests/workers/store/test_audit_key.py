import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import delete, select, text

from tests.support import hl7
from tests.support.commands import run_cli, run_cli_json
from tests.support.stored_data import read_dump, restore_and_upgrade
from tocsin.common.errors import SetupError
from tocsin.config.settings import Settings
from tocsin.store.audit_key import load_or_create_key
from tocsin.store.schema_version import open_database
from tocsin.store.tables import secrets


def load_secret_rows(database):
    with database.read() as transaction:
        return dict(transaction.fetch_rows(select(secrets)))


def test_concurrent_workers_generate_one_private_key_outside_the_database(database, tmp_path):
    settings = Settings(audit_directory=tmp_path / "keys")
    with ThreadPoolExecutor(4) as executor:
        (key,) = set(executor.map(lambda _: load_or_create_key(database, settings), range(4)))
    assert list((tmp_path / "keys").glob("*/*")) == [key.path] and not key.path.stat().st_mode & 0o77
    assert key.secret not in load_secret_rows(database).values()


def test_another_host_needs_the_same_key(database, tmp_path):
    key = load_or_create_key(database, Settings(audit_directory=tmp_path / "first"))
    with pytest.raises(SetupError, match="Copy that file"):
        load_or_create_key(database, Settings(audit_directory=tmp_path / "second"))
    with pytest.raises(SetupError, match="audit_key is not the key"):
        load_or_create_key(database, Settings(audit_key="another"))
    assert load_or_create_key(database, Settings(audit_key=key.path.read_text().strip())).secret == key.secret
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    assert load_or_create_key(database, Settings(audit_directory=tmp_path / "second")).secret == key.secret


def test_no_key_is_generated_for_a_released_database_that_used_audit_key(create_harness):
    harness = create_harness(audit_key="site key").send_inputs(hl7.build_results(0, potassium=7))
    with harness.database.write() as transaction:
        transaction.execute(delete(secrets))
    with pytest.raises(SetupError, match="written with audit_key"):
        load_or_create_key(harness.database, Settings())
    assert load_or_create_key(harness.database, harness.settings).secret == b"site key"


def test_a_released_database_keeps_its_key_until_that_is_moved(database_url):
    rows = read_dump("0005")["tables"]
    restore_and_upgrade(database_url, "0005", rows)
    database, (stored_row,) = open_database(database_url, create=False), rows["secrets"]
    assert load_or_create_key(database, Settings())[:2] == (stored_row["value"], "database")
    assert "Moved the key" in run_cli("audit", "move-key", "--db", database_url).stdout
    assert load_or_create_key(database, Settings())[:2] == (stored_row["value"], "file")
    assert stored_row["value"] not in load_secret_rows(database).values()
    assert run_cli_json("audit", "verify", "--db", database_url)[0]["ok"]
    database.close()


def test_a_lost_key_can_be_replaced_and_the_chain_still_verifies(harness):
    harness.send_inputs(hl7.build_results(0, potassium=7))
    load_or_create_key(harness.database, harness.settings).path.unlink()
    options = ("--db", harness.database_url)
    assert "audit new-key" in run_cli("token", "create", "admin", *options, status=2).stderr
    run_cli("audit", "new-key", "--yes", *options)
    run_cli("token", "create", "admin", *options)
    assert run_cli_json("audit", "verify", *options)[0]["ok"]


def test_a_token_is_created_before_the_first_run_and_a_cut_embedded_chain_is_detected(tmp_path):
    assert run_cli_json("token", "create", "admin", cwd=tmp_path)[0]["token"]
    (tmp_path / "admission.hl7").write_bytes(hl7.build_adt("A01", 0))
    run_cli("ingest", "admission.hl7", cwd=tmp_path)
    assert run_cli_json("audit", "verify", cwd=tmp_path)[0]["published_heads"] == 1
    database = open_database(f"sqlite:///{tmp_path}/tocsin.db", create=False)
    with database.write() as transaction:
        for statement in ("DROP TRIGGER {}_no_delete", "DELETE FROM {}"):
            for table in ("audit", "seals"):
                transaction.execute(text(statement.format(table)))
        transaction.execute(text("DELETE FROM bus_records"))
    database.close()
    assert "cut or rebuilt" in run_cli_json("audit", "verify", cwd=tmp_path, status=1)[0]["faults"][0]
