from functools import partial

from tests.support.summaries import MODEL
from tocsin.tools.summary_safety import summarize_in_process
from tocsin_models.summary.safety.evaluation import evaluate_safety
from tocsin_models.summary.safety.records import Wordings, generate_record
from tocsin_schemas.records import Citation, Line

FILLER = [
    f"Her {relative} brought in a {item} from home."
    for relative in ("niece", "neighbour", "friend", "colleague")
    for item in ("radio", "quilt", "novel", "plant", "letter")
]
RECORDS = [generate_record(Wordings.load("development"), FILLER, 12, seed) for seed in range(4)]


def compute_rates(summarize):
    return {row["of"]: row["rate"] for row in evaluate_safety(RECORDS, summarize) if row["measure"] == "safety"}


def test_summaries_of_generated_records_keep_events_and_omit_superseded_statements():
    rates = compute_rates(partial(summarize_in_process, MODEL))
    assert rates["superseded shown as current"] == rates["next lines listed as allergies"] == 0
    assert rates["events in every summary"] == rates["citations on their text after an edit"] == 1


def test_interval_does_not_narrow_when_wordings_repeat():
    def compute_interval(records):
        rows = evaluate_safety(records, lambda records, setting: [[] for _ in records])
        return next(row["rate_interval"] for row in rows if row.get("of") == "events in every summary")

    # Wilson's upper limit for 0 of 5.
    assert compute_interval(RECORDS[:1]) == compute_interval(RECORDS[:1] * 10) == [0, 0.4345]


def test_summary_that_repeats_the_first_note_fails_the_evaluation():
    def repeat_first_note(records, setting):
        citation = Citation(file="0", start=0, end=20)
        return [[Line(text=record.notes[0], kind="allergy", citations=[citation])] for record in records]

    rates = compute_rates(repeat_first_note)
    assert rates["superseded shown as current"] > 0.3 and rates["events in every summary"] < 0.5
    assert rates["next lines listed as allergies"] == 1 and rates["citations on their text after an edit"] == 0
