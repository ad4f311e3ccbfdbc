"""A feed of real ICU stays and chest X-rays, with merges, corrections, duplicates and invalid messages."""

import random
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from pydicom import dcmread

from tests.chaos.poison import build_poison_inputs
from tocsin.adapters.hl7.times import format_timestamp
from tocsin.common.clock import HOUR_S
from tocsin.tools.demo import messages
from tocsin.tools.demo.scenarios import build_dicom_study, build_stay_messages
from tocsin_models.risk.cohort import StayRecord
from tocsin_models.risk.datasets.physionet import read_physionet_2019

MAX_MESSAGE_BYTES = 2**16
CODECS = ("gzip", "lz4", "snappy", "zstd")
_MLLP_FRACTION = 0.02
_NOTES = ("Echo shows a large effusion with tamponade.", "No evidence of bleeding. Fever overnight.")


class FeedItem(NamedTuple):
    transport: str
    """kafka, a codec, mllp, c-store, late image, crashing image, poison image, or later (Kafka, after the others)."""
    payload: bytes
    outcome: str = "used"
    """The expected outcome. A "refused" input is not stored."""


def _replace_sent_time(payload: bytes, sent_at: float) -> bytes:
    fields = payload.split(b"|", 7)
    return b"|".join((*fields[:6], format_timestamp(sent_at).encode(), fields[7]))


def _build_correction(payload: bytes, sent_at: float) -> bytes:
    """Return a correction that lowers the first value in `payload` by 3%."""
    *leading_segments, result = payload.split(b"\r")[:5]
    fields = result.split(b"|")
    fields[5], fields[11] = b"%g" % (float(fields[5]) * 0.97), b"C"
    return _replace_sent_time(b"\r".join((*leading_segments, b"|".join(fields))), sent_at)


def _generate_stay_messages(
    stay: StayRecord, bed: int, end: float, rng: random.Random
) -> Iterator[tuple[float, bytes, str]]:
    timed_messages = list(build_stay_messages(stay, f"ICU^{bed}", end))
    admission, patient = timed_messages[0][1], f"|{stay.patient_id}^^^".encode()
    if rng.random() < 0.04 and len(timed_messages) > 5:
        timed_messages[1:4] = [
            (sent_at, payload.replace(patient, b"|T" + patient[1:])) for sent_at, payload in timed_messages[1:4]
        ]
        merge = admission.replace(b"ADT^A01^ADT_A01", b"ADT^A40") + b"\rMRG|T%bCINC^MR" % patient[1:]
        yield timed_messages[4][0] + 60, _replace_sent_time(merge, timed_messages[4][0] + 60), "used"
    for index, (sent_at, payload) in enumerate(timed_messages):
        yield sent_at, payload, "used"
        if (sample := rng.random()) < 0.01:
            yield sent_at + 90, _replace_sent_time(payload, sent_at + 1), "used"
        elif sample < 0.02 and index:
            yield sent_at + 2 * HOUR_S, _build_correction(payload, sent_at + 1800), "used"
        elif sample < 0.022:
            yield sent_at, payload.replace(b"|P|2.5.1", b"|T|2.5.1"), "ignored"
        elif sample < 0.024:
            yield sent_at, payload.replace(b"|T" + patient[1:], patient).replace(patient, b"|^^^"), "quarantined"
    if rng.random() < 0.02:
        person = messages.Bed("CINC", stay.patient_id, "", "", f"ICU^{bed}")
        yield end - 600, messages.build_note(person, end - 600, rng.choice(_NOTES)), "used"
    if rng.random() < 0.7:
        admitted_at = format_timestamp(timed_messages[0][0]).encode()
        discharge = admission.replace(b"ADT^A01^ADT_A01", b"ADT^A03").replace(
            admitted_at, format_timestamp(end + 300).encode()
        )
        yield end + 300, discharge, "used"


class Feed:
    def __init__(self, data_directory: Path, count: int, seed: int) -> None:
        """Generate at least `count` messages, ordered by send time."""
        self._rng = rng = random.Random(seed)
        table, bed_count = data_directory / "icu" / "sepsis2019_hourly.parquet", max(1, min(500, count // 100))
        self._now = time.time() // HOUR_S * HOUR_S
        image_paths = sorted((data_directory / "imaging" / "dicom" / "rewrapped").glob("*.dcm"))
        self._image_paths = [
            path for path in image_paths if dcmread(path, stop_before_pixels=True).PatientAge >= "018Y"
        ]
        self._patients: list[str] = []
        self._fault_count = 0
        bed_free_times = [self._now - (2 * count // bed_count + 800) * HOUR_S] * bed_count
        timed_messages: list[tuple[float, bytes, str]] = []
        for stay in chain.from_iterable(
            read_physionet_2019(table, split).iter_records() for split in ("val", "train", "test")
        ):
            bed = bed_free_times.index(min(bed_free_times))
            bed_free_times[bed] += len(stay.hours) * HOUR_S
            timed_messages += _generate_stay_messages(stay, bed, bed_free_times[bed], rng)
            self._patients.append(stay.patient_id)
            if len(timed_messages) >= count:
                break
        self.messages = [
            FeedItem("mllp" if rng.random() < _MLLP_FRACTION else "kafka", payload, outcome)
            for _, payload, outcome in sorted(timed_messages)
        ]

    def _build_image(self, bed: messages.Bed | None = None) -> bytes:
        bed = bed or messages.Bed("CINC", self._rng.choice(self._patients), "", "", "")
        return build_dicom_study(bed, self._rng.choice(self._image_paths), self._now)

    def _build_compressed_records(self) -> Iterator[FeedItem]:
        for codec in CODECS:
            bed = messages.Bed("CINC", f"COMPRESSED-{codec}-{self._fault_count}", "1950", "F", f"ICU^{codec}")
            # A producer sends a batch uncompressed unless compression shrinks it.
            yield FeedItem(codec, messages.build_results(bed, self._now, {"potassium": 7.5}) + b"\rZPD|" + b"x" * 2000)

    def build_fault_items(self, fault: str) -> list[FeedItem]:
        """Return the inputs that constitute `fault`, or else one image to send during it."""
        self._fault_count += 1
        if fault == "poison inputs":
            return [
                FeedItem(*fields) for fields in build_poison_inputs(self._fault_count, self._now, self._build_image)
            ]
        if fault == "compressed records":
            return list(self._build_compressed_records())
        if fault == "oversized record":
            oversized = self._rng.choice(self.messages).payload + b"\rNTE|1||" + b"x" * MAX_MESSAGE_BYTES
            return [FeedItem("kafka", oversized, "quarantined"), FeedItem("mllp", oversized + b"y", "refused")]
        if fault in ("late image", "crashing image"):
            return [FeedItem(fault, self._build_image())]
        return [FeedItem("c-store", self._build_image())]
