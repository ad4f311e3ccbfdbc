"""Notes, literature and outcomes as word processors and spreadsheets save them."""

from datetime import UTC, datetime

import pytest

from tocsin.common.errors import SetupError
from tocsin.config.settings import Settings
from tocsin.domain.alerts.conditions import list_conditions
from tocsin.tools.literature.files import read_entries
from tocsin.tools.outcomes import read_onsets
from tocsin_models.common.spreadsheet_times import DateOrder
from tocsin_models.diagnosis.index import LiteratureIndex
from tocsin_models.diagnosis.model import build_differential
from tocsin_models.diagnosis.query import extract_age_years
from tocsin_models.notes.assertion import Assertion, classify_assertion
from tocsin_models.notes.sentences import Sentence
from tocsin_schemas.records import DiagnosisRequest, Note

ONSETS = ["2026-05-04 13:30", "2026-05-14 02:05", "2026-06-01 22:45"]


@pytest.fixture
def directory(shared_data):
    return shared_data / "cases" / "spreadsheets"


def read_onset_times(path, date_order=None):
    onsets = read_onsets(path, UTC, list_conditions(Settings().policy), date_order)
    return [f"{datetime.fromtimestamp(onset.time, UTC):%Y-%m-%d %H:%M}" for onset in onsets]


@pytest.mark.parametrize(
    ("name", "date_order", "expected_times"),
    [
        ("date-year-slashes", None, ONSETS),
        ("date-month-name", None, ONSETS),
        ("date-month-first", DateOrder.MONTH_FIRST, ONSETS),
        ("one-digit-hour", None, ["2026-05-04 09:30"]),
    ],
)
def test_outcome_cases_give_their_onsets(directory, name, date_order, expected_times):
    assert read_onset_times(directory / f"outcomes-{name}.csv", date_order) == expected_times


@pytest.mark.parametrize(
    ("name", "message"), [("date-month-first", "line 2.*--date-order"), ("misspelt", "line 3.*'pnemothorax'")]
)
def test_outcome_cases_give_their_errors(directory, name, message):
    with pytest.raises(SetupError, match=message):
        read_onset_times(directory / f"outcomes-{name}.csv")


def test_configured_and_disabled_conditions_are_known():
    settings = Settings(findings={"mass": {"prompts": ["mass"]}, "edema": {"enabled": False}})
    assert {"mass", "edema", "news2", "critical_potassium", "sepsis"} <= list_conditions(settings.policy)


def test_index_cases(directory):
    assert [entry.id for entry in read_entries(directory / "index-long-text.csv")] == ["c1"]
    with pytest.raises(SetupError, match='"CSV UTF-8"'):
        list(read_entries(directory / "index-cp1252.csv"))


def test_curly_apostrophe_does_not_change_the_differential(directory):
    search_data = LiteratureIndex.from_directory(None).load_search_data()
    curly, reference = (
        build_differential(DiagnosisRequest(notes=[Note(name="", text=path.read_text("utf-8"))]), search_data)
        for path in (directory / "note-curly-apostrophe.txt", directory / "note-reference.txt")
    )
    assert curly == reference and reference.diagnoses


@pytest.mark.parametrize("apostrophe", "'\u2019\u2018\u02bc\u00b4`")
def test_contraction_is_read_with_any_apostrophe(apostrophe):
    for text, assertion in (("Didn't see a rash", Assertion.NEGATED), ("Can't exclude a rash", Assertion.POSSIBLE)):
        sentence = Sentence(text.replace("'", apostrophe), "")
        assert classify_assertion(sentence, text.index("rash"), len(text)) is assertion


@pytest.mark.parametrize("separator", "\u2011\u2013\u00a0")
def test_age_is_read_with_typographic_separators(separator):
    assert extract_age_years([Note(name="", text=f"A 34{separator}year{separator}old man")]) == 34
