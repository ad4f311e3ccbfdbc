"""Generates synthetic reports from labels and boxes, for images without a report."""

import random
import tomllib
import zlib
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tocsin_models.imaging.language.locations import Box, Location

_REPORTS_PER_IMAGE = 26
_NEGATIONS_PER_REPORT = 2
_LOCALIZED_FRACTION = 0.4
_LOCALIZED_WORDING_COUNT = 7
_PRESENT_TEMPLATES = ("{}.", "There is {}.", "{} is seen.", "Findings consistent with {}.", "{} is present.")
_ABSENT_TEMPLATES = ("No {}.", "There is no {}.", "No evidence of {}.", "{} is not seen.")
_SIDE_TEMPLATES = (
    *("{side} {thing}", "{side}-sided {thing}", "{thing} on the {side}", "{thing} in the {side} lung"),
    *("{thing} in the {side} hemithorax", "{thing} on the patient's {side} side"),
)
_ZONE_TEMPLATES = {
    "upper": "apical {thing}; upper lobe {thing}; {thing} in the upper zone; {thing} at the top of the lung",
    "mid": "perihilar {thing}; {thing} in the mid zone",
    "lower": "basal {thing}; basilar {thing}; lower lobe {thing}; {thing} in the lower zone; "
    "{thing} at the bottom of the lung",
}
_SIDE_AND_ZONE_TEMPLATES = {
    "upper": "{side} apical {thing}; {side} upper lobe {thing}; {thing} in the {side} upper zone; "
    "{thing} at the {side} apex; {thing} in the upper {side} lung; {initial}ul {thing}; {side} upper {thing}",
    "mid": "{side} perihilar {thing}; {thing} in the {side} mid zone; {side} middle lung {thing}",
    "lower": "{side} basal {thing}; {side} basilar {thing}; {side} lower lobe {thing}; {initial}ll {thing}; "
    "{thing} at the {side} base; {thing} in the {side} lower zone; {thing} in the lower {side} lung; "
    "{thing} at the {side} costophrenic angle",
}
_LOCATIONS = [Location(side, zone) for side in ("left", "right", None) for zone in ("upper", "lower", None)][:-1]


class Topic(NamedTuple):
    labels: frozenset[str]
    """The topic applies to an image with any of these labels. If empty, it applies to any abnormal image."""
    wordings: tuple[str, ...]
    is_local: bool = False

    def is_present_in(self, findings: Collection[str]) -> bool:
        return not self.labels.isdisjoint(findings) if self.labels else bool(findings)


class Captions(NamedTuple):
    reports: tuple[str, ...]
    boxes: tuple[Box, ...]
    """Each box, repeated under every phrase that the reports use for it."""
    canonical_wordings: dict[str, str]
    """Maps each phrase to the first wording of its topic."""


def _split_list(text: str) -> tuple[str, ...]:
    return tuple(" ".join(item.split()) for item in text.split(";"))


@cache
def _load_topics() -> tuple[dict[str, Topic], list[Topic]]:
    table = tomllib.loads((Path(__file__).parent / "wordings.toml").read_text(encoding="utf-8"))
    findings = {
        label: Topic(frozenset([label]), _split_list(wordings), label in table["local"])
        for label, wordings in table["findings"].items()
    }
    return findings, [Topic(frozenset(topic["labels"]), _split_list(topic["wordings"])) for topic in table["broader"]]


def get_known_labels() -> list[str]:
    return list(_load_topics()[0])


def get_wordings(label: str) -> tuple[str, ...]:
    label_topics = _load_topics()[0]
    return label_topics[label].wordings if label in label_topics else (label,)


def select_topics(labels: Iterable[str], excluded_texts: Collection[str] = ()) -> list[Topic]:
    """Return the topics that apply to `labels`, without the wordings that contain any of `excluded_texts`."""
    label_topics, broader_topics = _load_topics()
    specific_topics = [label_topics.get(label) or Topic(frozenset([label]), (label,)) for label in sorted(labels)]
    matching_broader_topics = [
        topic
        for topic in broader_topics
        if any(topic.is_present_in(specific_topic.labels) for specific_topic in specific_topics)
    ]
    filtered_topics = (
        topic._replace(
            wordings=tuple(text for text in topic.wordings if not any(word in text for word in excluded_texts))
        )
        for topic in specific_topics + matching_broader_topics
    )
    return [topic for topic in filtered_topics if topic.wordings]


def _sample_localized_phrase(topic: Topic, location: Location, rng: random.Random) -> str:
    templates: Sequence[str] = _SIDE_TEMPLATES
    if location.zone:
        templates = _split_list((_SIDE_AND_ZONE_TEMPLATES if location.side else _ZONE_TEMPLATES)[location.zone])
    template = rng.choice(templates)
    # Each template uses the first wording and a few others, because each distinct phrase costs a backbone pass.
    extra_wordings = random.Random(zlib.crc32(template.encode())).choices(
        topic.wordings, k=_LOCALIZED_WORDING_COUNT - 3
    )
    term = rng.choice([*topic.wordings[:2], topic.wordings[0], *extra_wordings])
    return template.format(side=location.side, initial=(location.side or "")[:1], thing=term)


def _sample_location_detail(location: Location, rng: random.Random) -> Location:
    """Keep the side, the zone or both, as radiologists do."""
    return rng.choice(
        [
            candidate
            for candidate in (location, location, Location(location.side), Location(None, location.zone))
            if any(candidate)
        ]
    )


def generate_captions(
    findings: Collection[str], boxes: Sequence[Box], topics: Sequence[Topic], rng: random.Random
) -> Captions:
    """Generate reports that together use every true wording, so that any phrase they omit is false."""
    present = [topic for topic in topics if topic.is_present_in(findings)]
    absent = [topic for topic in topics if not topic.is_present_in(findings)]
    shuffled_wordings = [rng.sample(topic.wordings, len(topic.wordings)) for topic in present]
    reports, phrase_boxes, canonical_wordings = [], set(), dict[str, str]()
    for index in range(max([_REPORTS_PER_IMAGE, *map(len, shuffled_wordings)])):
        affirmed, negated = {}, {}
        for topic, wordings in zip(present, shuffled_wordings, strict=True):
            if len(topic.labels) != 1 and index >= len(wordings):
                continue
            wording = wordings[index % len(wordings)]
            affirmed[wording] = topic.wordings[0]
            topic_boxes = [box for box in boxes if box.phrase in topic.labels]
            phrase_boxes |= {box._replace(phrase=wording) for box in topic_boxes}
            if (
                topic.is_local
                and topic_boxes
                and any(location := Location.from_area((box := rng.choice(topic_boxes)).area))
            ):
                wording = _sample_localized_phrase(topic, _sample_location_detail(location, rng), rng)
                affirmed[wording] = topic.wordings[0]
                phrase_boxes.add(box._replace(phrase=wording))
        for topic in rng.sample(absent, min(len(absent), _NEGATIONS_PER_REPORT)):
            is_localized = topic.is_local and rng.random() < _LOCALIZED_FRACTION
            wording = (
                _sample_localized_phrase(topic, rng.choice(_LOCATIONS), rng)
                if is_localized
                else rng.choice(topic.wordings)
            )
            negated[wording] = topic.wordings[0]
        canonical_wordings |= affirmed | negated
        sentences = [rng.choice(_PRESENT_TEMPLATES).format(phrase) for phrase in affirmed]
        sentences += [rng.choice(_ABSENT_TEMPLATES).format(phrase) for phrase in negated]
        reports.append("\n".join(sentence[0].upper() + sentence[1:] for sentence in sentences))
    rng.shuffle(reports)
    return Captions(tuple(reports), tuple(sorted(phrase_boxes)), canonical_wordings)
