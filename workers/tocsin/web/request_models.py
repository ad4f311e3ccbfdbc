"""The API's query parameters and request bodies."""

from typing import Annotated, Any, Literal, Self

from fastapi import Query
from pydantic import AwareDatetime, BaseModel, Field, StringConstraints, model_validator

_PRINTABLE_PATTERN = r"^[^\x00-\x1f]*$"

Key = Annotated[str, StringConstraints(min_length=1, max_length=200, pattern=_PRINTABLE_PATTERN)]
KeyParameter = Annotated[str, Query(min_length=1, max_length=200, pattern=_PRINTABLE_PATTERN)]
FilterParameter = Annotated[str | None, Query(max_length=200, pattern=_PRINTABLE_PATTERN)]
OffsetParameter = Annotated[int, Query(ge=0, le=10**7)]
CursorParameter = Annotated[int | None, Query(ge=0, lt=2**80)]
OptionalOffsetParameter = Annotated[int | None, Query(ge=0, le=10**7)]
InputIdParameter = Annotated[int, Query(ge=0, lt=2**63)]
LimitParameter = Annotated[int, Query(ge=1, le=10_000)]
TopicsParameter = Annotated[list[str], Query(max_length=100, description="Each is TOPIC=up, down, off or a number.")]
WordCountParameter = Annotated[int | None, Query(ge=1, le=5000)]
HoursParameter = Annotated[
    float | None, Query(ge=0, le=10**6, description="Summarize only the changes of the last this many hours.")
]
TimelineHoursParameter = Annotated[int, Query(ge=1, le=168, description="The length of `timeline`.")]
TimelineEndParameter = Annotated[AwareDatetime | None, Query(description="The end of `timeline`. By default, now.")]
SearchParameter = Annotated[str, Query(max_length=200, description="Words of a name, an id or a bed, in any case.")]
NoteNameParameter = Annotated[str, Query(max_length=600, pattern=_PRINTABLE_PATTERN)]
PhraseParameter = Annotated[str, Query(max_length=200, pattern=r"\w")]


class _RequestBody(BaseModel):
    def __init_subclass__(cls, schema_name: str, **kwargs: Any) -> None:
        """Publish the class as `schema_name` in the OpenAPI document, on which generated clients depend.

        Pydantic takes a schema's name from the class name, and has no setting for it.
        """
        super().__init_subclass__(**kwargs)
        cls.__name__ = cls.__qualname__ = schema_name


class AlertActionRequest(_RequestBody, schema_name="Acting"):
    verb: Literal["acknowledge", "snooze", "resolve"]
    alerts: dict[Key, Annotated[int, Field(ge=0, lt=2**31)]] = Field(
        min_length=1, max_length=50, description="One patient's alert ids, each with the version that the user saw."
    )
    minutes: float = Field(default=30, gt=0, le=1440, description="The snooze duration, capped at the unit's limit.")
    comment: Annotated[str, StringConstraints(max_length=500, pattern=r"^[^\x00]*$")] = ""


class FeedbackRequest(_RequestBody, schema_name="Feedback"):
    alert_id: Key
    useful: bool


class DirectiveRequest(_RequestBody, schema_name="Directive"):
    patient: Key
    comfort_care: bool | None = None
    spo2_scale: Literal[1, 2] | None = None


class ExclusionRevocationRequest(BaseModel):
    patient: Key
    condition: Key


class ExclusionRequest(ExclusionRevocationRequest):
    reason: Annotated[
        str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500, pattern=r"^[^\x00]*$")
    ]
    hours: float = Field(gt=0, le=168, description="The exclusion expires after this long, or when the encounter ends.")


class MarkReadRequest(_RequestBody, schema_name="Marking"):
    study_uid: Key
    read: bool = True
    fingerprint: Key | None = Field(
        default=None, description="That of the study as the user saw it. 409 if its images have changed since."
    )


class DiscrepancyReviewRequest(_RequestBody, schema_name="DiscrepancyReview"):
    study_uid: Key
    finding: Key
    outcome: Literal["absent", "present"] = Field(description="Whether the reviewer sees the finding on the image.")


class ReplayRequest(_RequestBody, schema_name="Replaying"):
    input_id: int = Field(ge=0, lt=2**63)


class DismissalRequest(BaseModel):
    input_id: int = Field(ge=0, lt=2**63)


class DeadLetterSelection(BaseModel):
    ids: list[Annotated[int, Field(ge=0, lt=2**63)]] = Field(default=[], max_length=1000)
    all: bool = Field(default=False, description="Every dead letter, instead of `ids`.")

    @model_validator(mode="after")
    def _require_one_selector(self) -> Self:
        if bool(self.ids) == self.all:
            raise ValueError("exactly one of `ids` and `all` is required")
        return self


class ReprocessRequest(BaseModel, extra="forbid"):
    """An unknown key is an error, because a misspelt filter would otherwise select every message."""

    since: AwareDatetime | None = Field(default=None, description="Only messages received from this time on.")
    until: AwareDatetime | None = Field(default=None, description="Only messages received before this time.")
    sender: Key | None = Field(default=None, description="Only this MSH-3.")
    patient: Key | None = Field(default=None, description="Only this patient, as AUTHORITY/ID.")
    dry_run: bool = False
