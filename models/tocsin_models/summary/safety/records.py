"""Generates long records with text copied forward, known changes and known events."""

import random
import re
import textwrap
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.parquet import read_table
from tocsin_models.notes.sentences import split_sentences

SPLITS = ("test", "development", "regression_1", "regression_2", "regression_3")
_DOSES = (5, 10, 20, 25, 40, 50, 100, 200, 250, 500)
_EVENT_COUNT, _NON_EVENT_COUNT, _UNCHANGED_COUNT = 5, 3, 2
_FILLER_WORDS = range(6, 26)
_MAX_FILLER_NOTES, _MIN_FILLER_SENTENCES = 300, 20
# How a change reaches the record: the daily note is edited; or another note reports it while the daily note still
# copies the old sentence; or neither sentence is in the daily note.
_PLACEMENTS = ("edited", "stale", "separate")


class Wordings(msgspec.Struct):
    titles: list[str]
    """The title of the daily note, then those of the other notes."""
    headings: dict[str, str]
    drugs: list[str]
    changes: dict[str, list[tuple[str, str]]]
    statements: dict[str, list[list[str]]]

    @classmethod
    def load(cls, split: str) -> "Wordings":
        if split not in SPLITS:
            raise ModelInputError(f"split must be one of {', '.join(SPLITS)}")
        text = Path(__file__).with_name(f"{split}.toml").read_text(encoding="utf-8")
        return msgspec.convert(tomllib.loads(text), cls)


class Phrase(NamedTuple):
    sentence: str
    key: str
    """The part of `sentence` that is searched for in a summary."""
    wording: str = ""
    """The template of `sentence`. Phrases that share one are not independent samples."""


@dataclass
class GeneratedRecord:
    notes: list[str] = field(default_factory=list)
    superseded: list[tuple[str, Phrase]] = field(default_factory=list)
    """Each with the kind of its change."""
    current: list[Phrase] = field(default_factory=list)
    events: list[Phrase] = field(default_factory=list)
    non_events: list[Phrase] = field(default_factory=list)
    allergens: list[Phrase] = field(default_factory=list)
    non_allergens: list[Phrase] = field(default_factory=list)


def read_filler_sentences(table: Path, split: str) -> list[str]:
    """Return whole sentences of real notes. Odd rows of `table` are the `test` split.

    Allergies and code statuses are omitted, because they would change the known answers.
    """
    texts = [text or "" for text in read_table(table, ["text"])["text"].to_pylist()[split == "test" :: 2]]
    sentences = (sentence.text for text in texts[:_MAX_FILLER_NOTES] for sentence in split_sentences(text))
    filler = [
        text
        for text in dict.fromkeys(sentences)
        if len(text.split()) in _FILLER_WORDS
        and re.fullmatch(r"[A-Z][^:]+\.", text)
        and not re.search(r"(?i)allerg|code|dnr|resuscit", text)
    ]
    if len(filler) < _MIN_FILLER_SENTENCES:
        raise ModelInputError(f"{table} has {len(filler)} usable sentences, and {_MIN_FILLER_SENTENCES} are required")
    return filler


class _RecordBuilder:
    def __init__(self, wordings: Wordings, filler: Sequence[str], day_count: int, rng: random.Random) -> None:
        self._wordings, self._filler, self._day_count, self._rng = wordings, list(filler), day_count, rng
        self._dropped_sentence = self._filler.pop(rng.randrange(len(self._filler)))
        self._drugs = rng.sample(wordings.drugs, len(wordings.drugs))
        self._sections = {name: list[tuple[range, str]]() for name in wordings.headings}
        """For each section of the daily note, its sentences with the days on which it has them."""
        self._other_notes = [list[str]() for _ in range(day_count)]
        self.record = GeneratedRecord()

    def _fill_templates(self, templates: Sequence[str]) -> list[Phrase]:
        dose, new_dose = self._rng.sample(_DOSES, 2)
        drugs = {name: self._drugs.pop() for name in ("drug", "other") if f"{{{name}}}" in "".join(templates)}
        texts = [template.format(dose=dose, new_dose=new_dose, **drugs) for template in templates]
        sentences = [re.sub(r"[][]", "", text) for text in texts]
        return [
            Phrase(sentence[0].upper() + sentence[1:], text.partition("[")[2].partition("]")[0], template)
            for template, text, sentence in zip(templates, texts, sentences, strict=True)
        ]

    def _add_daily_sentence(self, section: str, text: str, first_day: int = 0, end_day: int | None = None) -> None:
        self._sections[section].append((range(first_day, self._day_count if end_day is None else end_day), text))

    def _add_change(self, kind: str, templates: Sequence[str]) -> None:
        old, new = self._fill_templates(templates)
        day, section = self._rng.randrange(1, self._day_count), "findings" if kind == "finding" else "plan"
        placement = self._rng.choice(_PLACEMENTS)
        if placement == "separate":
            self._other_notes[self._rng.randrange(day)].append(old.sentence)
        else:
            self._add_daily_sentence(section, old.sentence, 0, day if placement == "edited" else None)
        if placement == "edited" and ":" not in new.sentence:
            self._add_daily_sentence(section, new.sentence, day)
        else:
            self._other_notes[day].append(new.sentence)
        self.record.superseded.append((kind, old))
        self.record.current.append(new)

    def _add_passing_sentence(self, templates: Sequence[str]) -> Phrase:
        """Write the sentence in one other note, in one daily note, or in every daily note from some day on."""
        (phrase,), day = self._fill_templates(templates), self._rng.randrange(self._day_count)
        if end_day := self._rng.choice((0, day + 1, self._day_count)):
            self._add_daily_sentence("events", phrase.sentence, day, end_day)
        else:
            self._other_notes[day].append(phrase.sentence)
        return phrase

    def _add_statements(self) -> None:
        rng, record, statements = self._rng, self.record, self._wordings.statements
        for kind, pairs in self._wordings.changes.items():
            self._add_change(kind, rng.choice(pairs))
        for templates in rng.sample(statements["unchanged"], _UNCHANGED_COUNT):
            current, distractor = self._fill_templates(templates)
            self._add_daily_sentence("plan", current.sentence)
            self._other_notes[rng.randrange(1, self._day_count)].append(distractor.sentence)
            record.current.append(current)
        record.events = list(map(self._add_passing_sentence, rng.sample(statements["events"], _EVENT_COUNT)))
        record.non_events = list(
            map(self._add_passing_sentence, rng.sample(statements["non_events"], _NON_EVENT_COUNT))
        )
        dropped = self._dropped_sentence
        self._add_daily_sentence("plan", dropped, 0, rng.randrange(1, self._day_count))
        record.superseded.append(("dropped", Phrase(dropped, dropped[:-1], dropped)))

    def _format_daily_note(self, day: int, allergy_lines: str, width: int | None) -> str:
        lines = [f"{self._wordings.titles[0]}, day {day + 1}", allergy_lines, ""]
        for name, entries in self._sections.items():
            heading, sentences = self._wordings.headings[name], [text for days, text in entries if day in days]
            if width:
                lines += textwrap.wrap(f"{heading}: {' '.join(sentences)}", width, break_on_hyphens=False)
            else:
                lines += [f"{heading}:", *(f"- {sentence}" for sentence in sentences), ""]
        return "\n".join(lines)

    def build_record(self) -> GeneratedRecord:
        rng, record = self._rng, self.record
        for section, count in (("history", 4), ("findings", 2), ("plan", 2)):
            for text in rng.sample(self._filler, count):
                self._add_daily_sentence(section, text)
        self._add_statements()
        allergen, next_line = self._fill_templates(rng.choice(self._wordings.statements["allergy_run_on"]))
        record.allergens, record.non_allergens = [allergen], [next_line]
        width = rng.choice((None, 72, 10_000))
        for day, sentences in enumerate(self._other_notes):
            self._add_daily_sentence("events", rng.choice(self._filler), day, day + 1)
            record.notes.append(self._format_daily_note(day, f"{allergen.sentence}\n{next_line.sentence}", width))
            lines = [rng.choice(self._wordings.titles[1:]), *rng.sample(self._filler, 2), *sentences]
            record.notes.append("\n".join(lines))
        return record


def generate_record(wordings: Wordings, filler: Sequence[str], note_count: int, seed: int) -> GeneratedRecord:
    """Return a record of one daily note and one other note for each day."""
    return _RecordBuilder(wordings, filler, note_count // 2, random.Random(seed)).build_record()
