"""The request and the response of the notes model."""

from typing import Literal

from pydantic import BaseModel, Field

Course = Literal["known", "worse"]
"""A reference to an earlier event ("s/p arrest"), or a recurrence or worsening ("coded again")."""


class ConditionQuery(BaseModel, frozen=True):
    prompts: list[str] = Field(default=[], description="The site's terms. Defaults to the condition's name.")
    threshold: float = Field(default=0.9, description="The minimum similarity of a phrase to one of `prompts`.")


class MentionRequest(BaseModel):
    texts: list[str]
    conditions: dict[str, ConditionQuery]


class TextMention(BaseModel, frozen=True):
    condition: str
    score: float
    assertion: str
    sentence: str
    course: Course | None


class MentionResponse(BaseModel):
    mentions: list[list[TextMention]] = Field(description="For each text. A condition's strongest mention is last.")
    model_version: str
