"""Settings for note summaries: the word limit, and the site's topics and readers."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field, PositiveInt, model_validator

from tocsin.common.config_model import ConfigModel
from tocsin.common.errors import SetupError
from tocsin.domain.policy.rules import ConditionName, Prompt
from tocsin_models.summary.topics import TOPICS
from tocsin_schemas.records import Weight

BOOSTED_WEIGHT = 6.0
_WEIGHTS_BY_LEVEL = {"up": BOOSTED_WEIGHT, "on": 1.0, "down": 0.3, "off": 0.0}
DEFAULT_READER = "general"


class SummarySettings(ConfigModel, frozen=True):
    words: PositiveInt = 100
    topics: dict[ConditionName, list[Prompt]] = Field(default={})
    """Each topic also defines a reader of the same name."""
    readers: dict[ConditionName, dict[str, Weight]] = Field(default={})

    @model_validator(mode="after")
    def _validate_reader_topics(self) -> Self:
        if unknown_topics := {topic for weights in self.readers.values() for topic in weights} - {*self.topic_names}:
            raise ValueError(f"{min(unknown_topics)}: not among the topics {', '.join(self.topic_names)}")
        return self

    @property
    def topic_names(self) -> list[str]:
        return [*(TOPICS | self.topics)]

    @property
    def all_readers(self) -> dict[str, dict[str, float]]:
        return {DEFAULT_READER: {}, **{name: {name: BOOSTED_WEIGHT} for name in self.topic_names}, **self.readers}

    def get_topic_weights(self, reader: str, overrides: Sequence[str] = ()) -> dict[str, float]:
        """Return the topic weights of `reader`. Each override is TOPIC=up, down, off or a number. Raises SetupError."""
        weights_by_reader = {name.lower(): weights for name, weights in self.all_readers.items()}
        if (weights := weights_by_reader.get(reader.strip().lower())) is None:
            raise SetupError(f"unknown reader; the readers are {', '.join(weights_by_reader)}")
        for override in overrides:
            topic, _, level = (part.strip() for part in override.partition("="))
            is_number = level.isascii() and level.replace(".", "", 1).isdigit() and float(level) <= 100
            if topic not in self.topic_names or not (is_number or level in _WEIGHTS_BY_LEVEL):
                raise SetupError(
                    "a topic override takes TOPIC=LEVEL, with LEVEL up, down, off or a number from 0 to 100, "
                    f"and TOPIC one of: {', '.join(self.topic_names)}"
                )
            weights = weights | {topic: float(level) if is_number else _WEIGHTS_BY_LEVEL[level]}
        return weights
