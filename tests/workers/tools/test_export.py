import numpy as np
import pyarrow.parquet as pq

from tests.support import hl7
from tests.support.commands import run_cli_json
from tocsin.tools.export.parquet import build_patient_columns
from tocsin_models.risk.cohort import Head
from tocsin_models.risk.datasets.loader import read_cohorts


def build_stay(patient, first_hour, last_hour, visit="V1"):
    return [
        hl7.build_adt("A01", 60 * first_hour - 1, patient, visit=visit),
        *(hl7.build_results(60 * hour, patient, **hl7.NORMAL_VITALS) for hour in range(first_hour, last_hour + 1)),
        hl7.build_adt("A03", 60 * last_hour + 1, patient, visit=visit),
    ]


def test_site_outcomes_are_joined_to_stays_by_patient_and_time(harness, tmp_path):
    harness.send_inputs(*build_stay("1", 0, 5), hl7.build_merge("old", "1", 400), *build_stay("1", 24, 29, "V2"))
    harness.send_inputs(*build_stay("past until", 38, 42), *build_stay("after until", 50, 52))
    (tmp_path / "outcomes.csv").write_text(
        "patient,condition,onset\nGH/old,Re-operation,2026-05-05 11:30\nGH/1,re-operation,2026-05-04 23:00\n"
        "GH/unknown,hypotension,2026-05-04 09:00\n"
    )
    options = ("--outcomes", tmp_path / "outcomes.csv", "--outcome", "re-operation", "--until", "2026-05-06")
    (result,) = run_cli_json("export", "risk", tmp_path / "stays", "--db", harness.database_url, *options)
    assert (result["stays"], result["positive_patients"]) == (3, {"hypotension": 0, "re_operation": 1})
    assert result["outcomes"] == {"rows": 3, "used": 1, "outside_period": 1, "unknown_patient": 1, "duplicate": 0}

    rows = pq.read_table(tmp_path / "stays" / "outcomes.parquet").to_pylist()
    assert [(row["time"], row["followed_until"]) for row in rows if row["outcome"] == "re_operation"] == [
        (None, None),
        (hl7.get_time(27.5 * 60), None),
        (None, hl7.get_time(40 * 60)),
    ]
    assert [row["by_rule"] for row in rows if row["outcome"] == "hypotension"] == [False] * 3
    split, head = build_patient_columns(harness.context.audit_log, "GH/1")["split"], Head("re_operation", "2h")
    (cohort,) = read_cohorts([tmp_path / "stays"], split, [head])
    np.testing.assert_array_equal(cohort.labels[head][:12], [0] * 8 + [1, 1, np.nan, np.nan])
