import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.tables import write_csv
from tocsin_models.common.csv_columns import ColumnType
from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.parquet import read_table
from tocsin_models.diagnosis.evaluation.cases import read_cases
from tocsin_models.notes.evaluation import evaluate_assertions, read_sentences
from tocsin_models.risk.cohort import Head
from tocsin_models.risk.datasets.loader import read_cohorts
from tocsin_models.summary.dataset import read_pairs

EVENTS = """stay_id,split,time,name,value,text
007,train,2026-05-04 09:30,temperature,37.5,
007,train,2026-05-04 11:30,note,,"Pale, cold."
7,train,2026-05-04 13:30,temperature,39,
8,val,2026-05-04 13:30,temperature,40,
"""
HEAD = Head("bleeding", "6h")


@pytest.mark.parametrize(
    "events",
    [
        EVENTS,
        "\ufeffICU export\r\n\r\n" + EVENTS.replace("\n", "\r\n") + ",,,,,\r\n\r\n",
        EVENTS.replace(",", ";").replace("Pale;", "Pale,").replace("37.5", "37,5"),
        EVENTS.replace(",", "\t").replace("Pale\t", "Pale,").replace("note\t", "note\tNA"),
        EVENTS.replace("stay_id,split", "Stay ID, Split").replace("train", " Train"),
        EVENTS.replace("2026-05-04", "4 May 2026").replace(" 09:", " 9:"),
        EVENTS.replace(":30,", ":30Z,").replace("09:30Z", "11:30+02:00"),
        EVENTS.replace("\n7,", "\nstay_id,split,time,name,value,text\n7,"),
    ],
)
def test_events_as_spreadsheets_save_them_give_the_same_cohort(tmp_path, events):
    (tmp_path / "events.csv").write_bytes(events.encode())
    (tmp_path / "outcomes.csv").write_text("stay_id,outcome,time\n007,bleeding,2026-05-04 17:00\n7,bleeding,\n")
    (cohort,) = read_cohorts([tmp_path], "train", [HEAD])
    np.testing.assert_array_equal(cohort.values, [[37.5], [np.nan], [np.nan], [39]])
    assert (cohort.labels[HEAD].tolist(), cohort.notes) == ([0, 1, 1, 0], {2: ["Pale, cold."]})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("39", "high", "row 4: value is not a number"),
        ("39", '"39,5"', "row 4: value is not a number"),
        ("2026-05-04 13", "5/4/2026 13", "row 4: time may have its day or its month first"),
        ("11:30", "11:30Z", "row 3: time must have a UTC offset"),
        ("\n7,", "\n1.23E+11,", "row 4: stay_id was rounded"),
        ('"Pale, cold."', "Pale, cold.", "row 3: it does not have the header's 6 cells"),
        ('cold."', "cold.", "quotation mark"),
        ("Pale", "Pâle", '"CSV UTF-8"'),
        ("text", "Value", "the column value twice"),
    ],
)
def test_invalid_csv_error_names_the_row_and_quotes_no_cell(tmp_path, old, new, message):
    (tmp_path / "events.csv").write_bytes(EVENTS.replace(old, new).encode("cp1252"))
    (tmp_path / "outcomes.csv").write_text("stay_id,outcome,time\n7,bleeding,\n")
    with pytest.raises(ModelInputError, match=message) as error:
        read_cohorts([tmp_path], "train", [HEAD])
    assert "cold" not in str(error.value)


@pytest.mark.parametrize(
    "cell", ["Mass | Pleural effusion", '["Mass", "Pleural effusion"]', "['Mass' 'Pleural effusion']"]
)
def test_list_is_separated_by_bars_or_bracketed(tmp_path, cell):
    rows = [{"labels": cell, "report": ""}, {"labels": "", "report": ""}, {"labels": "", "report": "Clear."}]
    table = read_table(
        write_csv(tmp_path / "a.csv", [{"id": 1} | row for row in rows]), ["labels"], {"labels": ColumnType.LABELS}
    )
    assert table["labels"].to_pylist() == [["Mass", "Pleural effusion"], [], None]


def test_serial_dates_are_not_read_as_hours(tmp_path):
    (tmp_path / "a.csv").write_text("time\n46146.5625\n46147.25\n")
    with pytest.raises(ModelInputError, match="row 2: time looks like a spreadsheet's serial date"):
        read_table(tmp_path / "a.csv", ["time"], {"time": ColumnType.TIME})


def test_events_with_an_unknown_name_are_reported(tmp_path, capsys):
    (tmp_path / "events.csv").write_text(EVENTS.replace("temperature,39", "Temp,39"))
    (tmp_path / "outcomes.csv").write_text("stay_id,outcome,time\n7,bleeding,\n")
    read_cohorts([tmp_path], "train", [HEAD])
    assert "1 rows, such as 'Temp'" in " ".join(capsys.readouterr().err.split())


def read_cohort_arrays(paths):
    (cohort,) = read_cohorts(paths, "train")
    return cohort.columns, cohort.values, cohort.starts, cohort.labels, cohort.groups


@pytest.mark.parametrize(
    ("names", "read_tables"),
    [
        (["icu/sepsis2019_hourly"], read_cohort_arrays),
        (["icu/cinc2012_events", "icu/cinc2012_outcomes"], read_cohort_arrays),
        (["text/dx_queries", "text/phenopackets"], lambda paths: dict(read_cases(paths, "val"))),
        (["text/case_summaries"], lambda paths: read_pairs(paths[0], None)),
        (
            ["text/assertions"],
            lambda paths: [row["f1"] for row in evaluate_assertions(read_sentences(paths[0], "val"))],
        ),
    ],
)
def test_public_tables_read_the_same_from_csv(shared_data, tmp_path, names, read_tables):
    parquet_paths, csv_paths = [], []
    for index, name in enumerate(names):
        batch = next(pq.ParquetFile(shared_data / f"{name}.parquet").iter_batches(2000))
        parquet_paths.append(tmp_path / f"{index}.parquet")
        pq.write_table(pa.table(batch), parquet_paths[-1])
        csv_paths.append(write_csv(tmp_path / f"{index}.csv", batch.to_pylist()))
    np.testing.assert_equal(read_tables(csv_paths), read_tables(parquet_paths))
