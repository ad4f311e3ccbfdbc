"""The dead letters, newest first."""

from tocsin.common.clock import to_datetime
from tocsin.store.database import Database
from tocsin.store.dead_letters import DeadLetter, count_dead_letters, load_dead_letters, load_patients
from tocsin.web.response_models.operations import DeadLettersView, DeadLetterView


def build_dead_letter_view(dead_letter: DeadLetter) -> DeadLetterView:
    """Omits `subject`, which can be a patient id."""
    return {
        "id": dead_letter.id,
        "stage": dead_letter.stage,
        "input_id": dead_letter.input_id,
        "time": to_datetime(dead_letter.time),
        "reason": dead_letter.reason,
        "replayable": dead_letter.is_replayable,
    }


def load_dead_letters_view(database: Database, limit: int) -> DeadLettersView:
    """The result contains patient ids, so the caller must audit the view."""
    with database.read() as transaction:
        dead_letters = load_dead_letters(transaction, limit=limit)
        patients_by_subject = load_patients(transaction, {dead_letter.subject for dead_letter in dead_letters})
        counts_by_stage = count_dead_letters(transaction)
    return {
        "dead_lettered": sum(counts_by_stage.values()),
        "dead_letters": [
            {
                **build_dead_letter_view(dead_letter),
                "subject": dead_letter.subject,
                "patient": patients_by_subject.get(dead_letter.subject),
            }
            for dead_letter in dead_letters
        ],
    }
