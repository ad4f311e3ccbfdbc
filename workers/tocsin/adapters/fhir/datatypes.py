"""The FHIR data types, with only the elements that Tocsin reads. The decoder skips all others."""

from typing import Annotated

from msgspec import Meta as Constraints
from msgspec import Struct

# Ids, codes and names go into database indexes and events, where an oversized value would fail the whole batch.
MAX_VALUE_LENGTH = 500
Token = Annotated[str, Constraints(max_length=MAX_VALUE_LENGTH)]


class Element(Struct, frozen=True, omit_defaults=True, rename="camel", gc=False):
    pass


class Coding(Element, frozen=True):
    system: Token = ""
    code: Token = ""
    display: str = ""


class Concept(Element, frozen=True):
    coding: tuple[Coding, ...] = ()
    text: str = ""

    @property
    def codes(self) -> list[str]:
        return [coding.code for coding in self.coding if coding.code]

    @property
    def texts(self) -> list[str]:
        return [text[:MAX_VALUE_LENGTH] for text in (self.text, *(coding.display for coding in self.coding)) if text]


class Period(Element, frozen=True):
    start: Token = ""
    end: Token = ""


class Assigner(Element, frozen=True):
    display: Token = ""


class Identifier(Element, frozen=True):
    use: Token = ""
    type: Concept = Concept()
    system: Token = ""
    value: Token = ""
    period: Period = Period()
    assigner: Assigner = Assigner()


class Reference(Element, frozen=True):
    reference: Token = ""
    type: Token = ""
    identifier: Identifier | None = None
    display: str = ""


class Quantity(Element, frozen=True):
    value: float | str | None = None
    """The specification allows only a number, but some senders quote it."""
    comparator: Token = ""
    unit: Token = ""
    code: Token = ""


class Range(Element, frozen=True):
    low: Quantity = Quantity()
    high: Quantity = Quantity()


class Ratio(Element, frozen=True):
    numerator: Quantity = Quantity()
    denominator: Quantity = Quantity()


class Timing(Element, frozen=True):
    event: tuple[Token, ...] = ()


class Annotation(Element, frozen=True):
    text: str = ""


class Attachment(Element, frozen=True):
    content_type: Token = ""
    data: str = ""
    url: str = ""
    size: int = 0
    creation: Token = ""


class Narrative(Element, frozen=True):
    status: Token = ""
    div: str = ""


class HumanName(Element, frozen=True):
    use: Token = ""
    text: str = ""
    family: str = ""
    given: tuple[str, ...] = ()


class ContactPoint(Element, frozen=True):
    system: Token = ""
    value: Token = ""


class Meta(Element, frozen=True):
    version_id: Token = ""
    last_updated: Token = ""
    security: tuple[Coding, ...] = ()
    tag: tuple[Coding, ...] = ()


def find_identifier(identifiers: tuple[Identifier, ...], *type_codes: str) -> str:
    """Return the value of the first identifier with one of `type_codes`, or of any type if none is given."""
    matches = (item for item in identifiers if not type_codes or not set(type_codes).isdisjoint(item.type.codes))
    return next(filter(None, (item.value for item in matches)), "")
