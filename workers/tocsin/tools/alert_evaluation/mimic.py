"""Converts the ICU stays of MIMIC-IV to HL7, with their treatment and chronic diagnoses."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tocsin.common.clock import DAY_S, HOUR_S
from tocsin.common.errors import SetupError
from tocsin.tools.alert_evaluation import mimic_items as items
from tocsin.tools.demo import messages
from tocsin.tools.demo.messages import Bed, TimedMessage

_Row = dict[str, Any]
_STAY_TABLE = "icustays"
_MEASURED_COLUMNS = ("subject_id", "charttime", "itemid", "valuenum")
_INTERVAL_COLUMNS = ("subject_id", "starttime", "endtime", "itemid")
_COLUMNS = {
    _STAY_TABLE: ("subject_id", "hadm_id", "stay_id", "first_careunit", "intime", "outtime"),
    "patients": ("subject_id", "gender", "anchor_age", "anchor_year"),
    "chartevents": _MEASURED_COLUMNS,
    "labevents": (*_MEASURED_COLUMNS, "storetime", "specimen_id", "value"),
    "outputevents": ("subject_id", "charttime", "itemid", "value"),
    "inputevents": (*_INTERVAL_COLUMNS, "amount", "rate", "rateuom"),
    "procedureevents": _INTERVAL_COLUMNS,
    "diagnoses_icd": ("subject_id", "hadm_id", "icd_code", "icd_version"),
    "procedures_icd": ("subject_id", "hadm_id", "chartdate", "icd_code", "icd_version"),
}
_FILE_STEMS = {"chartevents": ("chartevents", "vitals")}
_CSV_TYPES = {"icd_code": pa.string(), "value": pa.string(), "chartdate": pa.timestamp("s")}


def is_stay_table(path: Path) -> bool:
    """MIMIC-III's table of the same name has `icustay_id` instead."""
    return path.name.partition(".")[0].endswith(_STAY_TABLE) and "stay_id" in _read_file(path).column_names


def _read_file(path: Path) -> pa.Table:
    try:
        if path.suffix == ".parquet":
            return pq.read_table(path)
        options = pyarrow.csv.ConvertOptions(column_types=_CSV_TYPES, strings_can_be_null=True)
        return pyarrow.csv.read_csv(path, convert_options=options)
    except pa.ArrowInvalid:
        raise SetupError(f"{path} is neither Parquet nor CSV as MIMIC-IV publishes it") from None


def _read_table(stay_path: Path, name: str) -> pa.Table:
    """Read the table that is named like `stay_path`, from its directory or from ../hosp."""
    candidates = [
        directory / stay_path.name.replace(_STAY_TABLE, stem)
        for stem in _FILE_STEMS.get(name, (name,))
        for directory in (stay_path.parent, stay_path.resolve().parent.parent / "hosp")
    ]
    if (path := next(filter(Path.is_file, candidates), None)) is None:
        raise SetupError(f"MIMIC-IV's table {name} is missing: expected {candidates[0]}")
    table = _read_file(path)
    if missing_columns := [column for column in _COLUMNS[name] if column not in table.column_names]:
        raise SetupError(f"{path} has no column {', '.join(missing_columns)}")
    return table


def _to_timestamp(time: datetime) -> float:
    return time.replace(tzinfo=UTC).timestamp()


class _StayConverter:
    """Shifts one stay by whole hours, so that it starts in the hour after `start_time`."""

    def __init__(self, stay: _Row, rows: Mapping[str, list[_Row]], start_time: float, unit: str | None) -> None:
        self._stay, self._rows = stay, rows
        self._offset_s = start_time - _to_timestamp(stay["intime"]) // HOUR_S * HOUR_S
        self._start, self._end = self._shift(stay["intime"]), self._shift(stay["outtime"])
        (patient,) = rows["patients"]
        age = patient["anchor_age"] + stay["intime"].year - patient["anchor_year"]
        birth_date = messages.format_birth_date(age, self._start)
        self._bed = Bed("MIMIC", str(stay["stay_id"]), birth_date, patient["gender"], unit or stay["first_careunit"])

    def _shift(self, time: datetime) -> float:
        return _to_timestamp(time) + self._offset_s

    def _group_rows(self, table: str, get_key: Callable[[_Row], Any]) -> Iterable[tuple[float, list[_Row]]]:
        """Yield the time and the rows of each group that was charted during the stay."""
        groups = defaultdict(list)
        for row in self._rows[table]:
            if self._start <= (time := self._shift(row["charttime"])) <= self._end:
                groups[time, get_key(row)].append(row)
        return ((time, rows) for (time, _), rows in groups.items())

    def _list_intervals(self, table: str) -> list[tuple[float, float, _Row]]:
        intervals = ((self._shift(row["starttime"]), self._shift(row["endtime"]), row) for row in self._rows[table])
        return [(max(start, self._start), end, row) for start, end, row in intervals if end > self._start]

    def _build_movements(self) -> Iterator[TimedMessage]:
        diagnoses, procedures = (
            [row for row in self._rows[table] if row["hadm_id"] == self._stay["hadm_id"]]
            for table in ("diagnoses_icd", "procedures_icd")
        )
        segments = [
            messages.build_diagnosis_segment(f"{row['icd_code']}^^I{row['icd_version']}")
            for row in diagnoses
            if row["icd_code"].startswith(items.CHRONIC_DIAGNOSIS_PREFIXES[row["icd_version"]])
        ]
        yield self._start, messages.build_admission(self._bed, self._start, *segments)
        for row in procedures:
            # A procedure has only a date. On the day of admission, the patient came to the ICU from it.
            day_start = self._shift(row["chartdate"])
            time = self._start if day_start <= self._start < day_start + DAY_S else day_start
            system = "I9C" if row["icd_version"] == 9 else "I10P"
            segment = messages.build_procedure_segment(f"{row['icd_code']}^^{system}", time)
            yield max(time, self._start), messages.build_update(self._bed, max(time, self._start), segment)

    def _build_chart_results(self) -> Iterator[TimedMessage]:
        for time, rows in self._group_rows("chartevents", lambda _: None):
            values, segments = {}, []
            # An arterial pressure replaces a simultaneous cuff pressure.
            for row in sorted(rows, key=lambda row: row["itemid"] in items.ARTERIAL_ITEMS):
                if (value := row["valuenum"]) is None:
                    continue
                if name := items.CHART_ITEMS.get(row["itemid"]):
                    values[name] = (value - 32) / 1.8 if row["itemid"] == items.FAHRENHEIT_TEMPERATURE else value
                elif coding := items.CODED_CHART_ITEMS.get(row["itemid"]):
                    segments.append(messages.build_result_segment(coding[0], value, coding[1]))
            if values or segments:
                yield time, messages.build_results(self._bed, time, values, *segments)

    def _build_lab_results(self) -> Iterator[TimedMessage]:
        for time, rows in self._group_rows("labevents", lambda row: row["specimen_id"]):
            results = [row for row in rows if row["itemid"] in items.LAB_ITEMS and row["valuenum"] is not None]
            values = {items.LAB_ITEMS[row["itemid"]]: row["valuenum"] for row in results}
            if any(row["itemid"] == items.SPECIMEN_TYPE and row["value"] not in (None, "ART.") for row in rows):
                values = {name.replace("paco2", "pvco2"): value for name, value in values.items() if name != "pao2"}
            if values:
                sent = max([time, *(self._shift(row["storetime"]) for row in results if row["storetime"])])
                yield sent, messages.build_results(self._bed, time, values, sent=sent)

    def _build_outputs(self) -> Iterator[TimedMessage]:
        for time, rows in self._group_rows("outputevents", lambda _: None):
            urine_volumes = [float(row["value"]) for row in rows if row["itemid"] in items.URINE_ITEMS]
            segments = [
                messages.build_result_segment(f"9129-8^{label}^LN", float(row["value"]), "mL", str(row["itemid"]))
                for row in rows
                if (label := items.DRAIN_ITEMS.get(row["itemid"]))
            ]
            if urine_volumes or segments:
                values = {"urine_output": sum(urine_volumes)} if urine_volumes else {}
                yield time, messages.build_results(self._bed, time, values, *segments)

    def _build_administrations(self) -> Iterator[TimedMessage]:
        intervals_by_drug = defaultdict(list)
        for index, (start, end, row) in enumerate(self._list_intervals("inputevents")):
            if product := items.TRANSFUSION_ITEMS.get(row["itemid"]):
                yield start, messages.build_administration(self._bed, start, f"T{index}", product, row["amount"], "mL")
            elif (drug := items.INFUSION_ITEMS.get(row["itemid"])) and row["rate"] is not None:
                intervals_by_drug[drug].append((start, end, row))
        for drug, intervals in intervals_by_drug.items():
            for time, row, is_running in _list_changes(intervals):
                rate = row["rate"] if is_running else 0
                yield time, messages.build_administration(self._bed, time, drug, drug, rate, row["rateuom"])

    def _build_support_changes(self) -> Iterator[TimedMessage]:
        intervals_by_code = defaultdict(list)
        for start, end, row in self._list_intervals("procedureevents"):
            if coding := items.SUPPORT_ITEMS.get(row["itemid"]):
                intervals_by_code[coding[0]].append((start, end, row))
        for code, intervals in intervals_by_code.items():
            for time, row, is_running in _list_changes(intervals):
                segment = messages.build_result_segment(
                    code, items.SUPPORT_ITEMS[row["itemid"]][1] if is_running else "Off"
                )
                yield time, messages.build_results(self._bed, time, {}, segment)

    def build_messages(self) -> list[TimedMessage]:
        stay_messages = (
            *self._build_movements(),
            *self._build_support_changes(),
            *self._build_administrations(),
            *self._build_chart_results(),
            *self._build_lab_results(),
            *self._build_outputs(),
        )
        discharge = self._end, messages.build_discharge(self._bed, self._end)
        return [*(message for message in stay_messages if message[0] <= self._end), discharge]


def _list_changes(intervals: list[tuple[float, float, _Row]]) -> Iterator[tuple[float, _Row, bool]]:
    """Yield the time, row and True for each start, and False for each end after which no interval is running."""
    intervals = sorted(intervals, key=lambda interval: interval[:2])
    running_until = 0.0
    for index, (start, end, row) in enumerate(intervals, 1):
        yield start, row, True
        running_until = max(running_until, end)
        if index == len(intervals) or intervals[index][0] > running_until:
            yield running_until, row, False


class MimicTables:
    """The tables beside `stay_path`, held in memory: the demo, or an extract of the full database."""

    def __init__(self, stay_path: Path) -> None:
        self._stay_path = stay_path
        self._tables = {name: _read_table(stay_path, name) for name in _COLUMNS}

    def list_stays(self, split: str | None) -> list[_Row]:
        stays = self._tables[_STAY_TABLE].sort_by("stay_id").to_pylist()
        if not (selected := [stay for stay in stays if stay["outtime"] and split in (None, stay.get("split"))]):
            raise SetupError(f"{self._stay_path} has no ended stay{f' of the split {split}' if split else ''}")
        return selected

    def build_messages(self, stay: _Row, start_time: float, unit: str | None) -> list[TimedMessage]:
        rows = {
            name: table.select(_COLUMNS[name]).filter(pc.field("subject_id") == stay["subject_id"]).to_pylist()
            for name, table in self._tables.items()
        }
        return _StayConverter(stay, rows, start_time, unit).build_messages()
