"""Demo scenarios: a simulated ICU, or public records. Timestamps are shifted to end at the current time."""

import io
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pydicom import dcmread
from pydicom.data import get_testdata_file
from pydicom.uid import generate_uid

from tocsin.common.clock import HOUR_S, to_datetime
from tocsin.common.errors import SetupError
from tocsin.tools.demo import messages, postoperative
from tocsin.tools.demo.messages import Bed
from tocsin_models.risk.cohort import StayRecord
from tocsin_models.risk.datasets.physionet import read_physionet_2019
from tocsin_schemas.vocabulary import MEASURES

SIMULATED_AUTHORITY = "SIM"
_HISTORY_HOURS = 24
_BED_COUNT = 12
# For each measurement: its healthy mean, its standard deviation, and its mean in sepsis.
_VITAL_DISTRIBUTIONS = {
    "heart_rate": (78, 4, 128),
    "respiratory_rate": (16, 1, 29),
    "spo2": (98, 0.7, 92),
    "systolic_bp": (124, 5, 88),
    "diastolic_bp": (68, 4, 46),
    "mean_bp": (86, 4, 60),
    "temperature": (36.8, 0.15, 39.3),
}
_LAB_DISTRIBUTIONS = {
    "wbc": (8, 0.8, 21),
    "lactate": (1.1, 0.1, 4.6),
    "creatinine": (0.9, 0.05, 2.1),
    "potassium": (4.1, 0.1, 4.7),
}
_SEVERITY_BY_BED = {3: 1.0, 8: 0.65}
_POSTOPERATIVE_BED = 6
_NOTES_BY_BED = {
    1: "Post-operative day 1. No evidence of tamponade. Chest drains are dry.",
    5: "Hypotensive since noon. Bedside echo shows a large pericardial effusion with tamponade.",
    7: "History of pulmonary embolism in 2019. Comfortable today; monitor for bleeding.",
}
_PROGRESS_NOTE_TEMPLATE = """ALLERGIES: Penicillin (rash).
CODE STATUS: Full code.
HISTORY: Admitted with abdominal pain and vomiting, four days after a bowel resection. The wound is clean and dry.
EXAMINATION: {}. The heart sounds are normal, with no murmur. Urine output is {} mL an hour.
ASSESSMENT: {}"""
_NOTE_FIELDS_BY_HOURS_AGO = {
    22: ("No fever, and no jaundice", 70, "Ileus after surgery, settling with fluids."),
    2: ("Fever and chills, and no jaundice", 25, "Anastomotic leak is likely. Cultures are sent, and CT is booked."),
}


class HypotensionCase(NamedTuple):
    patient: str
    description: str
    start_time: float
    """When the mean pressure is first under 65 mmHg."""


@dataclass
class Scenario:
    title: str
    hourly_messages: list[list[bytes]]
    """The HL7 messages of each hour."""
    images: list[bytes] = field(default_factory=list)
    build_vitals_messages: Callable[[float], list[bytes]] = lambda _: []
    """Builds every bed's vital signs at a given time after the history."""
    hypotension_case: HypotensionCase | None = None


def build_dicom_study(bed: Bed, source_path: Path, time: float) -> bytes:
    """Return the DICOM file `source_path` as a new study of the patient in `bed`, acquired at `time`."""
    dataset = dcmread(source_path)
    acquired_at = to_datetime(time)
    dataset.PatientID, dataset.IssuerOfPatientID, dataset.PatientName = bed.patient_id, bed.authority, bed.name
    dataset.StudyDate, dataset.StudyTime = f"{acquired_at:%Y%m%d}", f"{acquired_at:%H%M%S}"
    dataset.AcquisitionDateTime = f"{acquired_at:%Y%m%d%H%M%S}+0000"
    dataset.TimezoneOffsetFromUTC, dataset.AccessionNumber = "+0000", ""
    dataset.StudyInstanceUID, dataset.SOPInstanceUID = generate_uid(), generate_uid()
    buffer = io.BytesIO()
    dataset.save_as(buffer)
    return buffer.getvalue()


def build_simulated_scenario(now: float) -> Scenario:
    rng = random.Random(0)
    beds = {
        bed_number: Bed(
            SIMULATED_AUTHORITY,
            f"{bed_number:04}",
            str(1940 + 3 * bed_number),
            "FM"[bed_number % 2],
            f"ICU^{bed_number}",
            f"Simulated {bed_number}",
        )
        for bed_number in range(1, _BED_COUNT + 1)
    }

    def sample_values(
        bed_number: int, time: float, distributions: dict[str, tuple[float, float, float]]
    ) -> dict[str, float]:
        severity = _SEVERITY_BY_BED.get(bed_number, 0) * min(1, max(0, 1 + (time - now) / (10 * HOUR_S)))
        samples = {
            name: rng.gauss(healthy_mean + severity * (septic_mean - healthy_mean), deviation)
            for name, (healthy_mean, deviation, septic_mean) in distributions.items()
        }
        if bed_number == _POSTOPERATIVE_BED and distributions is _VITAL_DISTRIBUTIONS:
            samples |= postoperative.compute_vitals((now - time) / HOUR_S)
        return {
            name: round(min(value, MEASURES[name].max_value), 1 if value < 45 and "rate" not in name else 0)
            for name, value in samples.items()
        }

    def build_vitals_messages(time: float) -> list[bytes]:
        return [
            messages.build_results(bed, time, sample_values(bed_number, time, _VITAL_DISTRIBUTIONS))
            for bed_number, bed in beds.items()
        ]

    hourly_messages = [[messages.build_admission(bed, now - (_HISTORY_HOURS + 1) * HOUR_S) for bed in beds.values()]]
    for hours_ago in range(_HISTORY_HOURS, -1, -1):
        time = now - hours_ago * HOUR_S
        lab_messages = [
            messages.build_results(bed, time - 60, sample_values(bed_number, time, _LAB_DISTRIBUTIONS))
            for bed_number, bed in beds.items()
        ]
        hourly_messages.append(
            [
                *postoperative.build_treatment_messages(beds[_POSTOPERATIVE_BED], now, hours_ago),
                *(lab_messages if hours_ago % 6 == 0 else []),
                *build_vitals_messages(time),
            ]
        )
        if note_fields := _NOTE_FIELDS_BY_HOURS_AGO.get(hours_ago):
            hourly_messages[-1].append(messages.build_note(beds[3], time, _PROGRESS_NOTE_TEMPLATE.format(*note_fields)))
    hourly_messages[-1] += [
        messages.build_note(beds[bed_number], now, text) for bed_number, text in _NOTES_BY_BED.items()
    ]
    hourly_messages[-1].append(messages.build_results(beds[10], now - 30, {"potassium": 6.9}))
    # The worker image does not have pydicom-data.
    image_path = get_testdata_file("RG1_J2KI.dcm", download=False)
    images = [build_dicom_study(beds[2], Path(image_path), now)] if image_path else []
    title = "Simulated ICU: the patients, values and notes are synthetic. The chest X-ray is a public test image."
    case = HypotensionCase(
        beds[_POSTOPERATIVE_BED].patient, postoperative.DESCRIPTION, now - postoperative.HYPOTENSION_HOURS_AGO * HOUR_S
    )
    return Scenario(title, hourly_messages, images, build_vitals_messages, case)


def build_stay_bed(stay: StayRecord, location: str, start_time: float) -> Bed:
    age, is_male = (stay.hours[0].get(name, math.nan) for name in ("age_years", "is_male"))
    birth_date = "" if math.isnan(age) else messages.format_birth_date(age, start_time)
    return Bed("CINC", stay.patient_id, birth_date, {0.0: "F", 1.0: "M"}.get(is_male, ""), location)


def build_stay_messages(stay: StayRecord, location: str, end_time: float) -> Iterator[messages.TimedMessage]:
    """Yield the admission, then one message for each hour with a value, with their times. The last is at `end_time`."""
    start_time = end_time - len(stay.hours) * HOUR_S
    bed = build_stay_bed(stay, location, start_time)
    yield start_time + 1, messages.build_admission(bed, start_time + 1)
    for hour, row in enumerate(stay.hours, 1):
        if values := {name: value for name, value in row.items() if name in MEASURES}:
            yield start_time + hour * HOUR_S, messages.build_results(bed, start_time + hour * HOUR_S, values)


def load_recorded_scenario(data_directory: Path, now: float) -> Scenario:
    table_path, image_directory = (
        data_directory / "icu" / "sepsis2019_hourly.parquet",
        data_directory / "imaging" / "dicom" / "rewrapped",
    )
    if not table_path.is_file():
        raise SetupError(f"--data must be a directory containing {table_path.relative_to(data_directory)}")
    stays = [
        stay
        for stay in read_physionet_2019(table_path, "test").iter_records()
        if _HISTORY_HOURS <= len(stay.hours) <= 2 * _HISTORY_HOURS
    ]
    septic_stays = [stay for stay in stays if "sepsis" in stay.outcomes][: _BED_COUNT // 3]
    selected_stays = (
        septic_stays + [stay for stay in stays if "sepsis" not in stay.outcomes][: _BED_COUNT - len(septic_stays)]
    )
    messages_by_hour: dict[int, list[bytes]] = defaultdict(list)
    for bed_number, stay in enumerate(selected_stays, 1):
        for time, message in build_stay_messages(stay, f"ICU^{bed_number}", now):
            messages_by_hour[math.ceil((time - now) / HOUR_S)].append(message)
    images = [
        build_dicom_study(Bed("CINC", stay.patient_id, "", "", ""), path, now)
        for stay, path in zip(selected_stays, sorted(image_directory.glob("*.dcm")), strict=False)
    ]
    title = "Real ICU stays (PhysioNet 2019), paired arbitrarily with real chest X-rays of other patients (NIH)."
    return Scenario(title, [messages_by_hour[hour] for hour in sorted(messages_by_hour)], images)
