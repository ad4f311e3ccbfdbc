"""Training examples: the statements in each image's reports, and the truth value that they give a phrase."""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

from tocsin_models.common.errors import ModelInputError
from tocsin_models.imaging.dataset import TableImage
from tocsin_models.imaging.language.captions import generate_captions, get_wordings, select_topics
from tocsin_models.imaging.language.locations import NO_LOCATION, Area, Location, parse_term_and_location
from tocsin_models.imaging.language.reports import extract_body, extract_impression, extract_statements
from tocsin_models.imaging.language.vocabulary import MIN_REPORT_COUNT, MISLEADING_WORDINGS, Vocabulary, split_words
from tocsin_models.notes.assertion import AFFIRMED, Assertion

_MAX_STATEMENTS = 20_000
_MIN_CAPTIONED_IMAGES = 5
_parse_cached = lru_cache(200_000)(parse_term_and_location)
_LocationsByTerm = dict[frozenset[str], set[Location]]


def _match_location(requested: Location, reported: Location) -> bool | None:
    """Return whether `reported` matches `requested`, or None if it is not specific enough to decide."""
    pairs = [
        (requested_value, reported_value)
        for requested_value, reported_value in zip(requested, reported, strict=True)
        if requested_value
    ]
    if requested.side and reported.side and requested.side != reported.side:
        return False
    if {requested.zone, reported.zone} == {"upper", "lower"}:
        return False
    return True if all(requested_value == reported_value for requested_value, reported_value in pairs) else None


@dataclass
class Example:
    image: TableImage
    impressions: list[list[str]]
    """The sentences of each report's impression."""
    phrases: list[list[str]]
    """The phrases that each report affirms or negates."""
    affirmed: list[str]
    boxes: dict[str, list[Area]]
    canonical_wordings: dict[str, str]
    """Maps each caption phrase to the canonical wording of its finding."""
    _present: dict[str, _LocationsByTerm]
    """Affirmed terms and their locations, indexed by each word of the term."""
    _negated: set[str]

    @property
    def is_complete(self) -> bool:
        """True for captions, which use every true wording. A real report uses one wording and omits its synonyms."""
        return bool(self.canonical_wordings)

    def get_truth(self, phrase: str) -> bool | None:
        """Return whether `phrase` is true of the image, or None if unknown. An unmentioned term is absent."""
        term, location = _parse_cached(phrase)
        candidates = self._present.get(min(term, default=""), {})
        reported_locations = {
            reported for other_term, locations in candidates.items() if term <= other_term for reported in locations
        }
        if not reported_locations or phrase in self._negated:
            return False
        if location == NO_LOCATION:
            return True
        matches = {_match_location(location, reported) for reported in reported_locations - {NO_LOCATION}}
        if True in matches:
            return True
        # Across one image's reports, some name only the side and some only the zone.
        sides, zones = ({reported[axis] for reported in reported_locations} - {None} for axis in (0, 1))
        if False in matches and (
            (sides and location.side and location.side not in sides)
            or (zones and location.zone and location.zone not in zones)
        ):
            return False
        return None


def _build_example(
    image: TableImage, reports: Sequence[str], boxes: Sequence[tuple[str, Area]], canonical_wordings: dict[str, str]
) -> Example:
    statements = [
        [sentence_statement for sentence in extract_body(report) for sentence_statement in extract_statements(sentence)]
        for report in reports
    ]
    unique_statements = {statement for report_statements in statements for statement in report_statements}
    affirmed = {phrase for phrase, assertion in unique_statements if assertion in AFFIRMED} | {
        phrase for phrase, _ in boxes
    }
    negated = {phrase for phrase, assertion in unique_statements if assertion is Assertion.NEGATED} - affirmed
    present: dict[str, _LocationsByTerm] = defaultdict(lambda: defaultdict(set))
    for term, location in map(_parse_cached, affirmed):
        for word in term:
            present[word][term].add(location)
    areas: dict[str, list[Area]] = defaultdict(list)
    for phrase, area in boxes:
        areas[phrase].append(area)
    phrases = [
        [phrase for phrase, _ in report_statements if phrase in affirmed or phrase in negated]
        for report_statements in statements
    ]
    if not canonical_wordings:
        phrases[0] += areas
    impressions = [extract_impression(report) for report in reports]
    return Example(image, impressions, phrases, sorted(affirmed), dict(areas), canonical_wordings, present, negated)


def _has_label_leakage(image: TableImage, held_out: Collection[str]) -> bool:
    """Return whether the report names a `held_out` finding, or the image is abnormal only because of one."""
    if image.report:
        return any(wording in image.report.lower() for finding in held_out for wording in get_wordings(finding))
    return bool(image.findings and image.findings <= set(held_out))


def build_examples(images: Sequence[TableImage], held_out: Collection[str], seed: int) -> list[Example | None]:
    """Return one example per image, or None if it is unusable. No example names a `held_out` finding."""
    labels = {finding for image in images for finding in image.findings or ()} - set(held_out)
    topics = select_topics(
        labels, excluded_texts=[wording for finding in held_out for wording in get_wordings(finding)]
    )
    examples: list[Example | None] = []
    for index, image in enumerate(images):
        if _has_label_leakage(image, held_out):
            examples.append(None)
        elif image.report:
            examples.append(_build_example(image, [image.report], image.boxes, {}))
        elif image.findings is not None and topics:
            captions = generate_captions(
                image.findings - set(held_out), image.boxes, topics, random.Random(f"{seed} {index}")
            )
            examples.append(_build_example(image, *captions))
        else:
            examples.append(None)
    examples = [example if example and all(example.impressions) else None for example in examples]
    if sum(example is not None for example in examples) < 2:
        raise ModelInputError("each split needs at least 2 images with a report or labels")
    return examples


def select_vocabulary(examples: Collection[Example]) -> Vocabulary:
    """Return the findings that enough captions affirm, and the reports' statements without their rare words."""
    captioned, reported = ([example for example in examples if example.is_complete is flag] for flag in (True, False))
    image_counts = Counter(phrase for example in captioned for phrase in example.affirmed)
    caption_phrases = {item for example in captioned for item in example.canonical_wordings.items()}
    misleading_terms = {_parse_cached(wording)[0] for wording in MISLEADING_WORDINGS}
    wordings: dict[str, dict[frozenset[str], str]] = defaultdict(dict)
    # Of the phrases that differ only in their location, the shortest is kept.
    for phrase, finding in sorted(caption_phrases, key=lambda item: (len(item[0]), item)):
        term = _parse_cached(phrase)[0]
        if image_counts[finding] >= _MIN_CAPTIONED_IMAGES and not any(other <= term for other in misleading_terms):
            wordings[finding].setdefault(term, phrase)
    report_counts = Counter(word for example in reported for word in set(split_words(" ".join(example.affirmed))))
    statements = Counter(
        statement
        for example in reported
        for statement in sorted(
            {
                " ".join(word for word in split_words(phrase) if report_counts[word] >= MIN_REPORT_COUNT)
                for phrase in example.affirmed
            }
        )
        if statement
    )
    return Vocabulary(
        {finding: list(phrases.values()) for finding, phrases in wordings.items()},
        dict(statements.most_common(_MAX_STATEMENTS)),
    )
