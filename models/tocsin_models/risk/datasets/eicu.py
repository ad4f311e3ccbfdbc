"""Reads the eICU demo's hourly table, whose columns have the names of the ricu package. It is for evaluation only."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tocsin_models.common.csv_columns import ColumnType
from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.parquet import read_table
from tocsin_models.risk.cohort import Cohort, build_demographic_groups
from tocsin_models.risk.datasets.physionet import MORTALITY, parse_column_mapping, read_wide_columns
from tocsin_models.risk.labels import add_sepsis_labels

_MORTALITY_HOUR = 23
COLUMNS = parse_column_mapping(
    """hr=heart_rate resp=respiratory_rate o2sat=spo2 temp=temperature sbp=systolic_bp dbp=diastolic_bp map=mean_bp
    fio2=fio2 urine=urine_output alb=albumin alp=alkaline_phosphatase alt=alt ast=ast be=base_excess bicar=bicarbonate
    bili=bilirubin bili_dir=bilirubin_direct bun=urea_nitrogen ca=calcium cai=ionized_calcium cl=chloride
    crea=creatinine crp=crp fgn=fibrinogen glu=glucose hgb=hemoglobin inr_pt=inr k=potassium lact=lactate mg=magnesium
    na=sodium pco2=paco2 ph=ph phos=phosphate plt=platelets po2=pao2 ptt=ptt tnt=troponin_t wbc=wbc weight=weight
    height=height age=age_years sex=is_male"""
)
_COLUMN_TYPES = dict.fromkeys(("hour", *COLUMNS.keys() - {"sex"}), ColumnType.NUMBER)


def read_eicu(path: Path) -> Cohort:
    rows = read_table(path, ["stay_id", "hour", "sepsis_label", "died", *COLUMNS], _COLUMN_TYPES)
    rows = rows.sort_by([("stay_id", "ascending"), ("hour", "ascending")])
    rows = rows.set_column(rows.column_names.index("sex"), "sex", pc.equal(rows["sex"], "Male"))
    stay_ids, hours = rows["stay_id"].to_numpy(), rows["hour"].to_numpy()
    is_first = np.r_[True, stay_ids[1:] != stay_ids[:-1]]
    if not rows.num_rows or (np.diff(hours)[~is_first[1:]] != 1).any():
        raise ModelInputError(f"{path} must have one row for each consecutive hour of each stay_id")
    columns, values = list(COLUMNS.values()), read_wide_columns(rows, COLUMNS, fio2_factor=1)
    # The table repeats these in every row, but they are charted once.
    values[np.ix_(~is_first, [columns.index("weight"), columns.index("height")])] = np.nan
    sepsis_labels, died = (
        rows[name].cast(pa.bool_()).cast(pa.float32()).to_numpy() for name in ("sepsis_label", "died")
    )
    labels = {MORTALITY: np.where(hours == _MORTALITY_HOUR, died, np.float32(np.nan))}
    starts = np.flatnonzero(np.r_[is_first, True])
    groups = build_demographic_groups(columns, values, starts)
    cohort = Cohort(path.stem, columns, values, starts, stay_ids[is_first], labels, groups=groups)
    return add_sepsis_labels(cohort, sepsis_labels)
