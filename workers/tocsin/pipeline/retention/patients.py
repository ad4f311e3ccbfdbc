"""Deletes the data of inactive patients, one merge group per transaction."""

from collections.abc import Iterator
from functools import partial

from tocsin.domain.patients.chart import decode_chart
from tocsin.domain.patients.merges import Members
from tocsin.pipeline.isolation import SubjectIsolator
from tocsin.pipeline.retention.batching import delete_in_batches
from tocsin.pipeline.retention.dead_letters import expire_dead_letter
from tocsin.store import retention
from tocsin.store.audit_log import AuditLog
from tocsin.store.charts import load_charts, load_merge_groups
from tocsin.store.claims import open_leased_transaction
from tocsin.store.database import Database, Transaction
from tocsin.store.dead_letters import RETENTION_STAGE, load_subject_dead_letters
from tocsin.store.image_registry import acquire_imaging_lock
from tocsin.store.leases import LeaseManager
from tocsin.store.watermarks import PURGED_VERSION, load_initial_version, save_watermarks
from tocsin.store.work_queue import Lane

_PAGE_SIZE = 500


def _save_purged_version(transaction: Transaction, members: Members) -> None:
    """Record the highest event version of `members`, so that versions keep increasing if the patient returns."""
    charts = [decode_chart(row.body) for row in load_charts(transaction, members).values() if row.body]
    max_version = max(
        load_initial_version(transaction),
        retention.load_max_digest_version(transaction, members),
        *(chart.model_state.risk_version for chart in charts),
    )
    save_watermarks(transaction, {PURGED_VERSION: max_version})


def _purge_if_inactive(
    database: Database,
    leases: LeaseManager,
    audit_log: AuditLog,
    patient: str,
    encoded_chart: bytes,
    cutoff_time: float,
) -> bool:
    chart = decode_chart(encoded_chart)
    if max(chart.person_sent, chart.newest_value_time) >= cutoff_time:
        return False
    with open_leased_transaction(database, leases, Lane.RISK.value) as (transaction, lease):
        acquire_imaging_lock(transaction)
        members = load_merge_groups(transaction, [patient])[patient]
        lease.acquire(transaction, members)
        if lease.subjects != members or retention.is_patient_active(transaction, members, cutoff_time):
            return False
        for dead_letter in load_subject_dead_letters(transaction, members):
            expire_dead_letter(audit_log, transaction, dead_letter)
        _save_purged_version(transaction, members)
        retention.delete_patient_data(transaction, members)
    return True


def purge_patients(database: Database, leases: LeaseManager, audit_log: AuditLog, cutoff_time: float) -> Iterator[int]:
    """Yield the number of patients deleted from each page of charts."""
    isolator = SubjectIsolator(RETENTION_STAGE, database, audit_log)
    purge_patient = partial(_purge_if_inactive, database, leases, audit_log)
    delete_studies = partial(retention.delete_expired_unscored_studies, cutoff_time=cutoff_time)
    for _ in delete_in_batches(database, delete_studies, _PAGE_SIZE):
        yield 0
    last_patient = ""
    while True:
        with database.read() as transaction:
            encoded_charts = retention.load_chart_page(transaction, last_patient, _PAGE_SIZE)
        if not encoded_charts:
            return
        yield sum(
            bool(isolator.run_operation(patient, partial(purge_patient, patient, encoded_chart, cutoff_time)))
            for patient, encoded_chart in encoded_charts.items()
        )
        last_patient = next(reversed(encoded_charts))
