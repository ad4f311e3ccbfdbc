from tests.support import hl7
from tocsin.store import board_queries, tables
from tocsin.store.patient_audit import load_audit_page
from tocsin.store.work_queue import Lane


def test_audit_pages_cover_every_row_once(create_harness, database_url):
    harness = create_harness(database_url).send_inputs(*(hl7.build_results(minute, potassium=7) for minute in range(3)))
    patient_hashes = [harness.context.audit_log.compute_keyed_hash(b"GH/1")]
    with harness.database.read() as transaction:
        all_rows = load_audit_page(transaction, patient_hashes, None, 1000)
        first_page = load_audit_page(transaction, patient_hashes, None, 2)
        second_page = load_audit_page(transaction, patient_hashes, first_page[-1].cursor, 1000)
    assert second_page and first_page + second_page == all_rows


def test_pending_risk_work_is_found_by_input_id(create_harness, database_url):
    harness = create_harness(database_url)
    with harness.database.write() as transaction:
        transaction.insert(
            tables.work, [(1, Lane.RISK, 0, 10, "GH/1", 0.0, 0.0, 0), (2, Lane.NOTES, 0, 20, "GH/1", 0.0, 0.0, 0)]
        )
        assert board_queries.has_pending_risk_work(transaction, 10)
        assert not board_queries.has_pending_risk_work(transaction, 20)
