"""The requests and responses of the diagnosis and summary models."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

MAX_RECORD_CHARACTERS = 5_000_000
Weight = Annotated[float, Field(ge=0, le=100)]
Status = Literal["ok", "empty", "not_english", "too_long", "no_findings", "nothing_new", "budget_too_small"]
STATUS_MESSAGES: dict[Status, str] = {
    "ok": "",
    "empty": "There is no text to read.",
    "not_english": "Only English notes can be read.",
    "too_long": f"The notes have more than {MAX_RECORD_CHARACTERS:,} characters.",
    "no_findings": "The notes state no finding to search for.",
    "nothing_new": "Nothing in the notes is new.",
    "budget_too_small": "No further sentence fits in so few words.",
}


class Addendum(BaseModel):
    start: int = Field(description="Its offset in the note's text. It ends where the next addendum starts.")
    written: datetime


class Note(BaseModel):
    name: str = Field(description="A file name or a document id.")
    text: str = ""
    written: datetime | None = None
    addenda: list[Addendum] = []
    observed: list[str] = Field(default=[], description="HPO ids, from a laboratory or a phenopacket.")
    excluded: list[str] = []


class ModelResponse(BaseModel):
    status: Status
    skipped: dict[str, Status] = Field(default={}, description="The notes that were not read, and why.")
    model_version: str


class DiagnosisRequest(BaseModel):
    notes: list[Note] = Field(description="Oldest first.")
    age_years: float | None = None
    top: int = 10


class Support(BaseModel):
    kind: Literal["finding", "related_finding", "words", "source"]
    text: str
    id: str | None = Field(default=None, description="An HPO term, an annotated disease, or a document of the index.")
    notes: list[str] = Field(default=[], description="Where the finding was first and last written.")


class Diagnosis(BaseModel):
    id: str
    xrefs: list[str] = Field(description="Other ids of exactly this disease.")
    name: str
    score: float = Field(description="Its share among the diseases known. The patient may well have none of them.")
    evidence: list[Support]
    against: list[Support] = Field(description="What the disease usually has, and the notes deny.")


class Differential(ModelResponse):
    diagnoses: list[Diagnosis] = []
    findings: dict[str, str] = Field(default={}, description="The HPO terms that were searched for.")
    hpo_version: str


class SummaryRequest(BaseModel):
    notes: list[Note] = Field(description="Oldest first.")
    known: int = Field(default=0, description="The count of leading notes already seen. Only changes are summarized.")
    words: int = 100
    topics: dict[str, list[str]] = {}
    weights: dict[str, Weight] = {}
    alerts: list[str] = []
    alerts_raised: datetime | None = Field(default=None, description="When the newest open alert was raised.")
    is_abstractive: bool = False


class Citation(BaseModel):
    file: str
    start: int
    end: int
    quote: str | None = Field(default=None, description="The text from `start` to `end`.")
    version: str | None = Field(default=None, description="A hash of the note's text, which an edit changes.")


class Line(BaseModel):
    text: str
    kind: Literal["alert", "allergy", "code_status", "changed", "note", "generated"]
    citations: list[Citation] = []
    written: datetime | None = Field(default=None, description="When the cited note or addendum was written.")
    day: str | None = Field(default=None, description="Where `written` is null: the note's hospital day, or its index.")
    first_written: datetime | None = Field(default=None, description="Of a copied sentence: when it first appeared.")
    first_day: str | None = Field(default=None, description="As `day`, for `first_written`.")
    event: str | None = Field(default=None, description="The type of major event that the line reports.")
    is_superseded: bool = Field(default=False, description="The line is history: the record has since changed it.")
    conflict: str | None = Field(default=None, description="The allergy that lists the drug that this line gives.")
    was: str | None = Field(default=None, description="Of a changed sentence: how it read before.")

    @property
    def marked_text(self) -> str:
        """`text`, with a mark if it must not be acted on."""
        if self.conflict:
            return f"{self.text} [conflicts with an allergy]"
        return f"{self.text} [superseded]" if self.is_superseded else self.text


class Summary(ModelResponse):
    lines: list[Line] = []
    is_over_budget: bool = Field(default=False, description="Alerts, allergies, code status and events are never cut.")
    dropped: int = Field(default=0, description="Generated sentences that the notes did not bear out.")

    @property
    def text(self) -> str:
        return "\n".join(line.marked_text for line in self.lines)
