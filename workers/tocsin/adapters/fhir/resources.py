"""The FHIR resources that Tocsin reads, and their decoding."""

import json
from typing import Any

import msgspec
from msgspec import Raw, field
from msgspec.structs import force_setattr

from tocsin.adapters.fhir.datatypes import (
    Annotation,
    Attachment,
    Coding,
    Concept,
    ContactPoint,
    Element,
    HumanName,
    Identifier,
    Meta,
    Narrative,
    Period,
    Quantity,
    Range,
    Ratio,
    Reference,
    Timing,
    Token,
)
from tocsin.adapters.hl7.tokenizer import replace_unstorable
from tocsin.common.errors import InvalidInputError

OWN_CODE_SYSTEM = "urn:tocsin:codes"


class Resource(Element, frozen=True, tag=True, tag_field="resourceType"):
    id: Token = ""
    meta: Meta = Meta()
    identifier: tuple[Identifier, ...] = ()
    status: Token = ""
    subject: Reference | None = None
    modifier_extension: tuple[Element, ...] = ()

    def __post_init__(self) -> None:
        # A withdrawal that is spelled `ENTERED_IN_ERROR` must not be read as an unknown status, and so as final.
        force_setattr(self, "status", self.status.strip().lower().replace("_", "-"))


class PatientLink(Element, frozen=True):
    other: Reference = Reference()
    type: Token = ""


class Patient(Resource, frozen=True):
    name: tuple[HumanName, ...] = ()
    telecom: tuple[ContactPoint, ...] = ()
    gender: Token = ""
    birth_date: Token = ""
    deceased_boolean: bool | None = None
    deceased_date_time: Token = ""
    link: tuple[PatientLink, ...] = ()


class Component(Element, frozen=True):
    """The elements that an Observation shares with its components."""

    code: Concept = Concept()
    value_quantity: Quantity | None = None
    value_codeable_concept: Concept | None = None
    value_string: str = ""
    value_integer: int | None = None
    value_boolean: bool | None = None
    value_ratio: Ratio | None = None
    value_range: Range | None = None
    value_sampled_data: Element | None = None
    value_period: Period | None = None
    value_date_time: Token = ""
    value_time: Token = ""
    data_absent_reason: Concept | None = None
    interpretation: tuple[Concept, ...] = ()


class Event(Resource, frozen=True):
    """The elements that Observation and DiagnosticReport share."""

    category: tuple[Concept, ...] = ()
    code: Concept = Concept()
    effective_date_time: Token = ""
    effective_instant: Token = ""
    effective_period: Period = Period()
    effective_timing: Timing = Timing()
    issued: Token = ""

    @property
    def effective(self) -> str:
        """For a period, its end: that is when a volume has been collected."""
        period, timing_events = self.effective_period, self.effective_timing.event
        instant = self.effective_date_time or self.effective_instant
        return instant or period.end or period.start or (timing_events[-1] if timing_events else "")


class Observation(Event, frozen=True):
    # A struct can have only one base class with fields, so these repeat those of Component.
    value_quantity: Quantity | None = None
    value_codeable_concept: Concept | None = None
    value_string: str = ""
    value_integer: int | None = None
    value_boolean: bool | None = None
    value_ratio: Ratio | None = None
    value_range: Range | None = None
    value_sampled_data: Element | None = None
    value_period: Period | None = None
    value_date_time: Token = ""
    value_time: Token = ""
    data_absent_reason: Concept | None = None
    interpretation: tuple[Concept, ...] = ()
    component: tuple[Component, ...] = ()
    focus: tuple[Reference, ...] = ()
    note: tuple[Annotation, ...] = ()
    body_site: Concept = Concept()
    method: Concept = Concept()
    specimen: Reference | None = None
    device: Reference | None = None


class DiagnosticReport(Event, frozen=True):
    text: Narrative = Narrative()
    based_on: tuple[Reference, ...] = ()
    imaging_study: tuple[Reference, ...] = ()
    specimen: tuple[Reference, ...] = ()
    result: tuple[Reference, ...] = ()
    conclusion: str = ""
    presented_form: tuple[Attachment, ...] = ()


class DocumentRelation(Element, frozen=True):
    code: Token = ""
    target: Reference = Reference()


class DocumentContent(Element, frozen=True):
    attachment: Attachment = Attachment()


class DocumentContext(Element, frozen=True):
    period: Period = Period()


class DocumentReference(Resource, frozen=True):
    master_identifier: Identifier = Identifier()
    doc_status: Token = ""
    date: Token = ""
    relates_to: tuple[DocumentRelation, ...] = ()
    content: tuple[DocumentContent, ...] = ()
    context: DocumentContext = DocumentContext()


class EncounterLocation(Element, frozen=True):
    location: Reference = Reference()
    status: Token = ""
    physical_type: Concept = Concept()
    period: Period = Period()


class Participant(Element, frozen=True):
    type: tuple[Concept, ...] = ()
    period: Period = Period()
    individual: Reference = Reference()


class Hospitalization(Element, frozen=True):
    discharge_disposition: Concept = Concept()


class Encounter(Resource, frozen=True):
    encounter_class: Coding = field(name="class", default=Coding())
    type: tuple[Concept, ...] = ()
    participant: tuple[Participant, ...] = ()
    period: Period = Period()
    hospitalization: Hospitalization | None = None
    location: tuple[EncounterLocation, ...] = ()
    part_of: Reference | None = None


class Location(Resource, frozen=True):
    name: str = ""
    physical_type: Concept = Concept()
    part_of: Reference | None = None


class SpecimenCollection(Element, frozen=True):
    collected_date_time: Token = ""
    collected_period: Period = Period()
    body_site: Concept = Concept()
    method: Concept = Concept()


class Specimen(Resource, frozen=True):
    type: Concept = Concept()
    collection: SpecimenCollection = SpecimenCollection()


class ImagingStudy(Resource, frozen=True):
    pass


class ServiceRequest(Resource, frozen=True):
    pass


class Binary(Resource, frozen=True):
    content_type: Token = ""
    data: str = ""


AnyResource = (
    Patient
    | Observation
    | DiagnosticReport
    | DocumentReference
    | Encounter
    | Location
    | Specimen
    | ImagingStudy
    | ServiceRequest
    | Binary
)
RESOURCE_TYPES: dict[str, type[Resource]] = {item.__name__: item for item in AnyResource.__args__}


class Request(Element, frozen=True):
    method: str = ""
    url: str = ""


class Response(Element, frozen=True):
    last_modified: str = ""


class BundleEntry(Element, frozen=True):
    full_url: str = ""
    resource: Raw = Raw()
    request: Request = Request()
    response: Response = Response()


class Bundle(Element, frozen=True):
    meta: Meta = Meta()
    type: Token = ""
    timestamp: Token = ""
    entry: tuple[BundleEntry, ...] = ()


class MessageSource(Element, frozen=True):
    name: Token = ""
    endpoint: Token = ""


class MessageHeader(Element, frozen=True):
    source: MessageSource = MessageSource()


class Outline(Element, frozen=True):
    """What has to be known of any resource before it is decoded as its type."""

    resource_type: str = ""
    contained: tuple[Raw, ...] = ()


encode_json = msgspec.json.Encoder().encode


def _clean_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {replace_unstorable(key): _clean_value(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_clean_value(item) for item in value if item is not None]
    return replace_unstorable(value) if isinstance(value, str) else value


def _clean_json(content: bytes) -> bytes:
    """Remove nulls and NaN, which serializers write for absent elements, and replace NULs and lone surrogates."""
    try:
        return encode_json(_clean_value(json.loads(content.decode(), parse_constant=lambda _: None, strict=False)))
    except UnicodeDecodeError:
        raise InvalidInputError("the FHIR JSON is not valid UTF-8; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise InvalidInputError(f"invalid JSON: {error}") from None
    except (RecursionError, ValueError):
        raise InvalidInputError("the JSON is nested too deeply, or has an oversized number") from None


def decode_json[T](content: bytes, target_type: type[T]) -> T:
    """Raises InvalidInputError, whose message has the element's path and never its value."""
    try:
        if b"\\u0000" not in content:
            return msgspec.json.decode(content, type=target_type)
    except (ValueError, RecursionError):
        pass
    try:
        return msgspec.json.decode(_clean_json(content), type=target_type)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"not valid FHIR R4: {error}") from None
