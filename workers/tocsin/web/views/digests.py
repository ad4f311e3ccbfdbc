"""A patient's differential diagnosis and summary."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from tocsin.adapters.inference.base import Inference
from tocsin.adapters.inference.notes import request_summary
from tocsin.common.clock import HOUR_S
from tocsin.common.errors import SetupError
from tocsin.config.summary import SummarySettings
from tocsin.domain.patients.chart import Chart
from tocsin.pipeline.digests.patient_record import PatientRecord
from tocsin.store.database import Database, Transaction
from tocsin.store.digests import is_outdated, load_digest
from tocsin.web.response_models.digests import DifferentialWithReason, DigestView, SummaryView, SummaryWithReason
from tocsin.web.views.common import NotFoundError, build_identity, load_chart_and_member_ids
from tocsin_schemas.records import STATUS_MESSAGES, Differential, ModelResponse, Summary


class SummaryOptions(NamedTuple):
    reader: str
    topic_overrides: Sequence[str]
    max_words: int | None
    lookback_hours: float | None


def _add_reason[Model: ModelResponse](response: ModelResponse, model_type: type[Model]) -> Model:
    return model_type.model_validate({**dict(response), "reason": STATUS_MESSAGES[response.status]})


def load_digest_view(transaction: Transaction, patient: str, member_ids: Collection[str]) -> DigestView:
    """An outdated digest is withheld, because it can quote a note that has since moved to another patient."""
    is_update_pending, digest = is_outdated(transaction, member_ids), load_digest(transaction, patient)
    if is_update_pending or not digest.summary:
        return {"is_being_read": is_update_pending, "summary": None, "differential": None}
    return {
        "is_being_read": False,
        "summary": _add_reason(Summary.model_validate_json(digest.summary), SummaryWithReason),
        "differential": _add_reason(Differential.model_validate_json(digest.differential), DifferentialWithReason),
    }


def _load_chart_and_record(database: Database, patient: str, now: float) -> tuple[Chart, PatientRecord]:
    with database.read() as transaction:
        chart, member_ids = load_chart_and_member_ids(transaction, patient)
        return chart, PatientRecord.load(transaction, chart, member_ids, now)


def compute_summary_view(
    database: Database,
    inference: Inference,
    settings: SummarySettings,
    now: float,
    patient: str,
    options: SummaryOptions,
) -> SummaryView:
    try:
        weights = settings.get_topic_weights(options.reader, options.topic_overrides)
    except SetupError as error:
        raise NotFoundError(str(error)) from None
    chart, record = _load_chart_and_record(database, patient, now)
    since = now - options.lookback_hours * HOUR_S if options.lookback_hours else None
    request = record.build_summary_request(settings, weights, options.max_words, since)
    return {
        **build_identity(chart, now),
        "reader": options.reader,
        "weights": weights,
        "words": request.words,
        "hours": options.lookback_hours,
        "summary": _add_reason(request_summary(inference, request), SummaryWithReason),
    }
