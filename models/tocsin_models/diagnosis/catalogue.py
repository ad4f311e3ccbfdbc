"""The disease catalogue: HPO-annotated and indexed diseases, with equivalent ids merged into one entry."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from tocsin_models.diagnosis.bundle import DISEASES_PATH, read_compressed_json, read_word_counts
from tocsin_models.diagnosis.ontology import find_data_directory, read_ontology
from tocsin_models.notes.tokenizer import PhraseMatcher, hash_phrases, is_unambiguous_phrase

_FREQUENCIES = dict(zip((f"HP:004028{index}" for index in range(6)), (1, 0.9, 0.55, 0.17, 0.025, 0), strict=True))
_DEFAULT_FREQUENCY = 0.6
_PSEUDO_COHORT_SIZE = 2
# A single word must end as a disease's name does: "Isolated perforation" is a disease, and "perforation" is not.
_QUALIFIED_NAME = re.compile(r"(?:Rare|Isolated|Classic|Primary) (\S+ .*|\S{8,}(?:ma|is|ia|sm|us|as|[hlr]y)$)")
_ACRONYM_NAME = re.compile(r"([A-Z]+e?) (?:syndrome|disease)")
_MIN_COMMON_WORD_FREQUENCY = 0.01


class Disease(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str = ""
    synonyms: tuple[str, ...] = ()
    definition: str = ""
    same: tuple[str, ...] = ()
    """OMIM ids that map exactly to this disease."""
    related: tuple[str, ...] = ()
    """OMIM ids of broader or narrower diseases."""
    phenotypes: dict[str, float] = {}
    onsets: tuple[str, ...] = ()
    is_withdrawn: bool = False
    """True for a category heading, and for an obsolete, deprecated or non-rare entry."""
    moved_to: str = ""
    """The id of the disease that replaces a deprecated entry."""
    is_omitted: bool = False
    """Excluded on indirect evidence from ORPHApackets. Unlike `is_withdrawn`, a later entry for the id clears it."""

    def merge_entry(self, update: "Disease") -> "Disease":
        """Return a copy with the non-empty fields of `update`. Orphanet splits each disease over several files."""
        return replace(self, **{name: value for name in Disease.__struct_fields__ if (value := getattr(update, name))})


class Annotation(NamedTuple):
    disease: str
    term: int
    affected_count: float
    patient_count: float
    is_counted: bool
    references: str


def _parse_frequency(frequency: str, is_negated: bool) -> tuple[float, float]:
    if "/" in frequency:
        affected_count, _, total = frequency.partition("/")
        return float(affected_count), float(total)
    fraction = (
        float(frequency[:-1]) / 100 if frequency.endswith("%") else _FREQUENCIES.get(frequency, _DEFAULT_FREQUENCY)
    )
    return 0 if is_negated else fraction * _PSEUDO_COHORT_SIZE, _PSEUDO_COHORT_SIZE


@cache
def read_annotations() -> tuple[dict[str, str], list[Annotation]]:
    """Return the disease names by id, and all HPO annotations."""
    term_indices, names, annotations = read_ontology().term_indices, {}, []
    with (find_data_directory() / "phenotype.hpoa").open(encoding="utf-8") as lines:
        for line in lines:
            if line.startswith(("OMIM:", "ORPHA:")):
                disease, name, qualifier, term, references, _, _, frequency, _ = line.split("\t", 8)
                names[disease] = name
                if term in term_indices:
                    counts = _parse_frequency(frequency, qualifier == "NOT")
                    annotations.append(Annotation(disease, term_indices[term], *counts, "/" in frequency, references))
    return names, annotations


@cache
def read_bundled_diseases() -> Mapping[str, Disease]:
    return read_compressed_json(DISEASES_PATH, dict[str, Disease])


def merge_diseases(diseases: Mapping[str, Disease], updates: Mapping[str, Disease]) -> dict[str, Disease]:
    return dict(diseases) | {
        disease_id: diseases[disease_id].merge_entry(entry) if disease_id in diseases else entry
        for disease_id, entry in updates.items()
    }


def _is_common_phrase(name: str) -> bool:
    """Return True for names such as "CHILD syndrome", which matches "the child's disease"."""
    word_counts, match = read_word_counts(), _ACRONYM_NAME.fullmatch(name)
    min_count = _MIN_COMMON_WORD_FREQUENCY * word_counts.report_count
    return match is not None and word_counts.counts.get(match[1].lower(), 0) >= min_count


class Catalogue:
    def __init__(self, added_diseases: Mapping[str, Disease]) -> None:
        diseases_by_id = merge_diseases(
            {disease_id: Disease(disease_id, name) for disease_id, name in read_annotations()[0].items()},
            added_diseases,
        )
        sorted_diseases = sorted(
            diseases_by_id.values(), key=lambda entry: (not entry.id.startswith("ORPHA:"), entry.id)
        )
        active_diseases = [
            entry for entry in sorted_diseases if entry.name and not (entry.is_withdrawn or entry.is_omitted)
        ]
        self.diseases: list[Disease] = []
        self.disease_indices: dict[str, int] = {}
        indices_by_name_hash: dict[int, int] = {}
        name_hashes = hash_phrases(disease.name for disease in active_diseases).tolist()
        for disease, name_hash in zip(active_diseases, name_hashes, strict=True):
            # Without Orphanet's mappings, an OMIM id and an ORPHA id are merged only if their names match.
            if disease.id.startswith("OMIM:") and name_hash in indices_by_name_hash:
                self.disease_indices.setdefault(disease.id, indices_by_name_hash.pop(name_hash))
            index = self.disease_indices.setdefault(disease.id, len(self.diseases))
            if index < len(self.diseases):
                existing_disease = self.diseases[index]
                self.diseases[index] = replace(existing_disease, synonyms=(*existing_disease.synonyms, disease.name))
                continue
            self.diseases.append(disease)
            if disease.id.startswith("ORPHA:") and not disease.same and not disease.related:
                indices_by_name_hash.setdefault(name_hash, index)
            for omim_id in disease.same:
                self.disease_indices.setdefault(omim_id, index)
        self.moved_diseases = {
            entry.id: (entry, self.disease_indices[entry.moved_to])
            for entry in sorted_diseases
            if entry.is_withdrawn and entry.moved_to in self.disease_indices
        }
        names = [(name, index) for name, index in self._list_names() if is_unambiguous_phrase(name)]
        self.name_matcher = matcher = PhraseMatcher.from_phrases(names)
        is_distinctive = ~np.isin(matcher.sums, hash_phrases(name for name, _ in names if _is_common_phrase(name)))
        self.mention_matcher = matcher._replace(
            sums=matcher.sums[is_distinctive], values=matcher.values[is_distinctive]
        )

    def _list_names(self) -> Iterator[tuple[str, int]]:
        names = [(entry.name, index) for index, entry in enumerate(self.diseases)]
        names += [(name, index) for index, entry in enumerate(self.diseases) for name in entry.synonyms]
        names += [
            (name, index) for entry, index in self.moved_diseases.values() for name in (entry.name, *entry.synonyms)
        ]
        yield from names
        yield from (
            (unqualified_match[1], index) for name, index in names if (unqualified_match := _QUALIFIED_NAME.match(name))
        )

    def find_disease(self, names: Iterable[str]) -> int | None:
        """Return the index of the first id or full name in `names` that is in the catalogue, or None."""
        for name in names:
            if name in self.moved_diseases:
                return self.moved_diseases[name][1]
            name_hash = hash_phrases([name])[0]
            position = np.searchsorted(self.name_matcher.sums, name_hash) % len(self.name_matcher.sums)
            if name in self.disease_indices or self.name_matcher.sums[position] == name_hash:
                return self.disease_indices.get(name, int(self.name_matcher.values[position]))
        return None

    def build_xrefs(self) -> list[list[str]]:
        ids_by_index = defaultdict(list)
        for disease_id, index in self.disease_indices.items():
            ids_by_index[index].append(disease_id)
        return [
            [disease_id for disease_id in ids_by_index[index] if disease_id != entry.id]
            for index, entry in enumerate(self.diseases)
        ]
