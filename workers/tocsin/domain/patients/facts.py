"""Facts: the parsed content of an input, under the patient identifier it carried. Stored as JSON, and immutable."""

from enum import StrEnum
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from tocsin.domain.measurements.answers import INTUBATED
from tocsin.domain.measurements.doses import DURATION_FLAG_PREFIX, UNIT_FLAG_PREFIX
from tocsin.domain.measurements.interpretations import NOMINAL_VALUE, OUT_OF_RANGE
from tocsin_schemas.vocabulary import MEASURES


class Status(StrEnum):
    PRELIMINARY = "preliminary"
    UNVERIFIED = "unverified"
    FINAL = "final"
    MADE_FINAL = "made_final"
    """Promotes the previous version without repeating it."""
    CORRECTED = "corrected"
    NOT_OBTAINED = "not_obtained"
    WITHDRAWN = "withdrawn"


class Person(Struct, frozen=True, omit_defaults=True):
    """A None field was not sent, and retains the stored value. An empty string is an HL7 null, and clears it."""

    name: str | None = None
    born: str | None = None
    """YYYY, YYYY-MM or YYYY-MM-DD."""
    sex: str | None = None
    phone: str | None = None


PUMP_CHANNEL_PREFIX = "pump "
"""Starts the sub-id of an infusion rate that a pump reported. The sub-id of a charted rate is its order number."""
IMPLIED_RANK = -1
"""The rank of the zero rate that a discontinued order implies."""

ResultKey = tuple[str, str, str, float]
"""Identifies a result across its versions: order, code, sub-id and time."""


class Observation(Struct, frozen=True, array_like=True, gc=False):
    name: str
    value: float | None
    """In `unit`. None in a version that deletes the value."""
    time: float
    status: Status
    issued: float
    order: str
    code: str
    sub_id: str = ""
    comparator: str = ""
    flags: tuple[str, ...] = ()
    rank: int = 0
    """Of simultaneous values, the one whose method has the highest rank is preferred."""

    @property
    def result_key(self) -> ResultKey:
        return self.order, self.code, self.sub_id, self.time

    @property
    def unit(self) -> str:
        """The canonical unit, except that an infusion rate keeps the unit that it was charted in."""
        return self._find_flag_value(UNIT_FLAG_PREFIX) or MEASURES[self.name].unit

    @property
    def end_time(self) -> float | None:
        """When an infusion rate ends, if its administration states that."""
        duration_s = self._find_flag_value(DURATION_FLAG_PREFIX)
        return self.time + float(duration_s) if duration_s else None

    def _find_flag_value(self, prefix: str) -> str | None:
        return next((flag.removeprefix(prefix) for flag in self.flags if flag.startswith(prefix)), None)

    @property
    def label(self) -> str | None:
        """The wording of a value that must not be shown as a number."""
        if NOMINAL_VALUE in self.flags:
            direction = "low" if self.comparator == "<" else "high"
            return f"too {direction} to measure" if OUT_OF_RANGE in self.flags else f"critically {direction}"
        labels = MEASURES[self.name].labels
        return labels[round(self.value)] if labels and self.value is not None else None

    def __str__(self) -> str:
        unit = self.unit if self.flags else MEASURES[self.name].unit
        formatted_value = f"{self.comparator}{round(self.value or 0, 2):g}{'T' if INTUBATED in self.flags else ''}"
        displayed_unit = "" if unit in ("[pH]", "{score}", "{INR}") else unit
        return f"{self.name.replace('_', ' ')} {self.label or f'{formatted_value} {displayed_unit}'}".strip()


class Fact(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    patient: str
    sent: float
    person: Person = Person()
    clock_offset_s: float = 0
    """The sender's steady clock error: `sent` minus this is the sending time on Tocsin's clock."""


class Results(Fact, frozen=True, tag="results"):
    observations: tuple[Observation, ...]
    comments: tuple[str, ...] = ()
    location: str | None = None


class Movement(StrEnum):
    ADMIT = "admit"
    REGISTER = "register"
    TRANSFER = "transfer"
    DISCHARGE = "discharge"
    CANCEL_ADMIT = "cancel_admit"
    CANCEL_TRANSFER = "cancel_transfer"
    CANCEL_DISCHARGE = "cancel_discharge"
    UPDATE = "update"


class Procedure(Struct, frozen=True):
    code: str
    name: str
    started: float | None
    ended: float | None


class Visit(Fact, frozen=True, tag="visit"):
    movement: Movement
    time: float
    number: str | None = None
    location: str | None = None
    attending: str | None = None
    dead: bool | None = None
    procedures: tuple[Procedure, ...] = ()
    service: str | None = None


class Diagnosis(Struct, frozen=True, array_like=True):
    key: str
    """Identifies it across its versions."""
    code: str
    system: str
    text: str
    source: Literal["visit", "problem_list"]
    is_active: bool = True


class Diagnoses(Fact, frozen=True, tag="diagnoses"):
    diagnoses: tuple[Diagnosis, ...]
    is_snapshot: bool = False
    """Whether it replaces the earlier diagnoses of its visit."""
    visit_number: str = ""


MedicationState = Literal["ordered", "discontinued", "given", "stopped", "not_given", "deleted"]


class Medication(Struct, frozen=True, omit_defaults=True):
    name: str
    state: MedicationState
    time: float
    dose: str = ""
    route: str = ""
    order: str = ""
    key: str = ""
    """Identifies an administration within its order. Empty for the order itself."""
    is_correction: bool = False


class Medications(Fact, frozen=True, tag="medications"):
    """For display. The infusions and transfusions that rules use are also `Results`."""

    medications: tuple[Medication, ...]


class Exclusion(Fact, frozen=True, tag="exclusion"):
    """Stops one condition from alerting for one patient. Without `until`, it revokes an earlier exclusion."""

    condition: str
    by: str
    reason: str
    until: float | None = None


class PatientMerge(Fact, frozen=True, tag="link"):
    """Makes `retired` an alias of `patient`. With `undo`, removes that alias."""

    retired: str
    undo: bool = False
    number: str | None = None
    location: str | None = None
    """With `number`, the visit in the merge message's own PV1."""


class Order(Fact, frozen=True, tag="order"):
    number: str
    accession: str = ""
    study_uid: str = ""
    modality: str = ""
    priority: str = ""
    cancelled: bool = False
    procedure: str = ""
    """The codes and texts of what was ordered, separated by spaces."""
    filler_number: str = ""
    """Stands for a missing accession number among this patient's studies. It never identifies an image's patient."""

    def is_for_study(self, study_uid: str, accession: str) -> bool:
        return self.study_uid == study_uid or (bool(accession) and (self.accession or self.filler_number) == accession)


class DocumentHeader(Struct, frozen=True, omit_defaults=True):
    """Identifies a document and its version."""

    id: str
    time: float
    issued: float
    status: Status
    is_report: bool = False
    is_empty: bool = False
    is_addendum: bool = False
    replaces: str = ""
    accession: str = ""
    study_uid: str = ""
    amends: str = ""
    """For an addendum with an id of its own, the id of the note that it adds to."""

    @property
    def has_study(self) -> bool:
        return self.is_report and bool(self.study_uid or self.accession)

    def is_report_for_study(self, study_uid: str, accession: str) -> bool:
        return self.is_report and (self.study_uid == study_uid or (bool(accession) and self.accession == accession))


class UnreadReason(StrEnum):
    """Why all or part of an attachment was not read. Each value is also the name of a notice."""

    UNSUPPORTED = "attachment_not_read"
    DAMAGED = "unreadable_attachment"
    SCANNED = "scanned_attachment"
    ENCRYPTED = "encrypted_attachment"
    TOO_LARGE = "attachment_too_large"

    @property
    def description(self) -> str:
        return {
            UnreadReason.UNSUPPORTED: "is a link, or is not plain text, HTML, RTF or PDF",
            UnreadReason.DAMAGED: "is damaged, or not valid in its encoding",
            UnreadReason.SCANNED: "has scanned pages or pictures in place of text",
            UnreadReason.ENCRYPTED: "is protected by a password",
            UnreadReason.TOO_LARGE: "exceeds a size limit",
        }[self]


class Document(Fact, frozen=True, tag="document"):
    heading: DocumentHeader
    text: str
    comments: tuple[str, ...] = ()
    attachment_sizes: tuple[int, ...] = ()
    """Of the attachments that were not read."""
    unread_reasons: tuple[UnreadReason, ...] = ()

    @property
    def full_text(self) -> str:
        return "" if self.heading.is_empty else "\n".join((self.text, "", *self.comments))


class Mention(Struct, frozen=True):
    condition: str
    score: float
    assertion: str
    sentence: str
    course: str | None = None
    """See `tocsin_schemas.mentions.Course`."""


class NoteScores(Fact, frozen=True, tag="note_scores"):
    heading: DocumentHeader
    mentions: tuple[Mention, ...]
    model_version: str | None
    vector: tuple[float, ...] = ()
    """The note's embedding, for a risk model that has note features."""
    encoded_by: str = ""
    statements: tuple[tuple[str, str], ...] = ()
    """For a report that names a study: each phrase with its assertion."""


class StudyPointer(Fact, frozen=True, tag="study"):
    """A study reference as JSON. Its patient is empty until the images have been read."""

    reference: str


class HeatMap(Struct, frozen=True, array_like=True):
    width: int
    height: int
    region: tuple[int, int, int, int]
    grid: list[list[int]]
    peak: tuple[int, int]
    across: float
    """The horizontal position of `peak`, from 0 at the patient's right to 1 at their left."""


class ImageScores(Fact, frozen=True, tag="film_scores"):
    """An image's scores. Empty `findings` retract its earlier scores for this patient."""

    study_uid: str
    sop_uid: str
    time: float
    is_prior: bool = False
    findings: dict[str, float] = {}
    model_version: str | None = None
    accession: str = ""
    maps: dict[str, HeatMap] = {}
    """Only for findings that reached their threshold."""
    added: tuple[str, ...] = ()
    """After a rescoring, the findings that are new in this version."""
    previous_model_version: str | None = None
    """Set if this version replaces another model's scores. Only the findings in `added` can then raise an alert."""


class DeferredScoring(Fact, frozen=True, tag="deferred_scoring"):
    """Requests scoring that was deferred, because the model was unavailable or many hours had to be recomputed."""


class Action(Fact, frozen=True, tag="action"):
    verb: Literal["acknowledge", "snooze", "resolve"]
    alerts: dict[str, int]
    """Each alert's id, and the version that the clinician saw."""
    by: str
    comment: str = ""
    minutes: float = 0


class Tick(Fact, frozen=True, tag="tick"):
    """A timer of one of this patient's alerts is due."""


AnyFact = (
    Results
    | Visit
    | Diagnoses
    | Medications
    | Exclusion
    | PatientMerge
    | Order
    | Document
    | NoteScores
    | StudyPointer
    | ImageScores
    | DeferredScoring
    | Action
    | Tick
)


class StoredFact(NamedTuple):
    id: int
    input_id: int
    key: str
    """Derived from the input's content alone, so that alert ids are reproducible."""
    received: float
    fact: AnyFact

    @property
    def position(self) -> tuple[int, int]:
        """The sort key for order of arrival. Image and note scores sort with the input that they were computed from."""
        return self.input_id, self.id

    @property
    def is_reprocessed(self) -> bool:
        """Whether `tocsin reprocess` added the fact, at the time `received`."""
        return "-reprocessed" in self.key


def get_fact_kind(fact: Fact | type[Fact]) -> str:
    return str(fact.__struct_config__.tag)


encode_fact = msgspec.json.Encoder().encode
decode_fact = msgspec.json.Decoder(AnyFact).decode
