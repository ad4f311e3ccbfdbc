"""Readers for the PhysioNet 2012 and 2019 challenge data sets, with their original column names."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tocsin_models.common.csv_columns import ColumnType
from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.parquet import read_split
from tocsin_models.risk.cohort import Cohort, Head, Ints, build_demographic_groups
from tocsin_models.risk.datasets.events import bin_events
from tocsin_models.risk.features import Floats
from tocsin_models.risk.labels import add_sepsis_labels
from tocsin_schemas.vocabulary import MEASURES

SEPSIS = Head("sepsis", "6h")
MORTALITY = Head("mortality", "stay")
LAST_HOUR_2012 = 48


def parse_column_mapping(pairs: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in pairs.split())


_SHARED_COLUMNS = """HR=heart_rate Temp=temperature MAP=mean_bp HCO3=bicarbonate FiO2=fio2 pH=ph PaCO2=paco2 SaO2=sao2
    AST=ast BUN=urea_nitrogen Creatinine=creatinine Glucose=glucose Lactate=lactate TroponinI=troponin_i WBC=wbc
    Platelets=platelets Age=age_years Gender=is_male """
COLUMNS_2019 = parse_column_mapping(
    _SHARED_COLUMNS
    + """O2Sat=spo2 SBP=systolic_bp DBP=diastolic_bp Resp=respiratory_rate EtCO2=etco2 BaseExcess=base_excess
    Alkalinephos=alkaline_phosphatase Calcium=calcium Chloride=chloride Bilirubin_direct=bilirubin_direct
    Magnesium=magnesium Phosphate=phosphate Potassium=potassium Bilirubin_total=bilirubin Hct=hematocrit
    Hgb=hemoglobin PTT=ptt Fibrinogen=fibrinogen"""
)
_COLUMNS_2012 = parse_column_mapping(
    _SHARED_COLUMNS
    + """SysABP=systolic_bp NISysABP=systolic_bp DiasABP=diastolic_bp NIDiasABP=diastolic_bp NIMAP=mean_bp
    RespRate=respiratory_rate GCS=gcs Urine=urine_output Weight=weight Height=height PaO2=pao2 ALT=alt
    ALP=alkaline_phosphatase Albumin=albumin Bilirubin=bilirubin Mg=magnesium K=potassium Na=sodium
    TroponinT=troponin_t HCT=hematocrit"""
)
_CONTEXT_2019 = ("ICULOS", "HospAdmTime", "Unit1", "Unit2")
_COLUMN_TYPES = {
    **dict.fromkeys((*COLUMNS_2019, *_CONTEXT_2019, "Value"), ColumnType.NUMBER),
    **dict.fromkeys(("SepsisLabel", "RecordID", "In-hospital_death"), ColumnType.INTEGER),
    "patient_id": ColumnType.IDENTIFIER,
}
_UNITS_2012 = np.array(["", "coronary care", "cardiac surgery", "medical", "surgical"])


def read_wide_columns(rows: pa.Table, names: dict[str, str], fio2_factor: float) -> Floats:
    """Return the columns that are the keys of `names`, with NaN for impossible values. FiO2 becomes a percentage."""
    series = []
    for source_column, name in names.items():
        values = rows[source_column].cast(pa.float64()).to_numpy() * (fio2_factor if name == "fio2" else 1)
        if measure := MEASURES.get(name):
            values[(values < measure.min_value) | (values > measure.max_value)] = np.nan
        series.append(np.floor(values) if name == "age_years" else values)
    return np.column_stack(series).astype(np.float32)


def read_physionet_2019(path: Path, split: str) -> Cohort:
    rows = read_split(path, split, ["patient_id", "SepsisLabel", *COLUMNS_2019], _COLUMN_TYPES)
    if not rows.num_rows:
        raise ModelInputError(f"{path} has no rows of the split {split}")
    columns, grid = list(COLUMNS_2019.values()), read_wide_columns(rows, COLUMNS_2019, fio2_factor=100)
    patients, labels = rows["patient_id"].to_numpy(), rows["SepsisLabel"].to_numpy().astype(np.float32)
    starts = np.flatnonzero(np.r_[True, patients[1:] != patients[:-1], True])
    groups = build_demographic_groups(columns, grid, starts)
    if "hospital" in rows.column_names:
        groups["hospital"] = rows["hospital"].to_numpy()[starts[:-1]].astype(str)
    context = {name: rows[name].to_numpy().astype(np.float32) for name in _CONTEXT_2019 if name in rows.column_names}
    cohort = Cohort(path.stem, columns, grid, starts, patients[starts[:-1]], {}, context=context, groups=groups)
    return add_sepsis_labels(cohort, labels)


def read_physionet_2012(events: Path, outcomes: Path, split: str) -> Cohort:
    table = read_split(events, split, ["RecordID", "Time", "Parameter", "Value"], _COLUMN_TYPES)
    if not table.num_rows:
        raise ModelInputError(f"{events} has no rows of the split {split}")
    ids, stays = np.unique(table["RecordID"].to_numpy(), return_inverse=True)
    time_fields = pc.split_pattern(table["Time"].cast(pa.string()), ":")
    hours = sum(
        pc.list_element(time_fields, field_index).cast(pa.float64()).to_numpy() / 60**field_index
        for field_index in (0, 1)
    )
    parameters = table["Parameter"].cast(pa.string()).combine_chunks()
    names = pa.array(_COLUMNS_2012.values()).take(pc.index_in(parameters, pa.array(_COLUMNS_2012)))

    def find_rows(parameter: str) -> Ints:
        return np.flatnonzero(pc.equal(parameters, parameter).fill_null(False))

    values = table["Value"].to_numpy().astype(np.float64)
    values[find_rows("FiO2")] *= 100
    grid = bin_events(stays, np.asarray(hours), names, values, LAST_HOUR_2012)
    row_stays = np.repeat(np.arange(len(ids)), np.diff(grid.starts))
    outcome_table = read_split(outcomes, split, ["RecordID", "In-hospital_death"], _COLUMN_TYPES)
    died = outcome_table["In-hospital_death"].take(
        pc.index_in(pa.array(ids), outcome_table["RecordID"].combine_chunks())
    )
    labels = {MORTALITY: died.to_numpy().astype(np.float32)[row_stays]}
    units = np.zeros(len(ids), np.int64)
    units[stays[find_rows("ICUType")]] = values[find_rows("ICUType")]
    groups = build_demographic_groups(grid.columns, grid.values, grid.starts) | {"unit": _UNITS_2012[units]}
    return Cohort(events.stem, grid.columns, grid.values, grid.starts, ids, labels, groups=groups)
