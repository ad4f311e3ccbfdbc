"""The data that a search reads, as memory-mapped arrays. Field names are file names and JSON keys in the index."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field
from numpy.typing import NDArray

from tocsin_models.common.sparse import Floats, Matrix, load_arrays, save_arrays
from tocsin_models.diagnosis.bundle import Presentation
from tocsin_models.diagnosis.phenotypes import Phenotypes
from tocsin_models.notes.tokenizer import PhraseMatcher


class Names(Struct):
    """Versions, and the ids and names of the terms and diseases by index."""

    version: str
    hpo_version: str
    terms: list[str]
    term_names: list[str]
    term_indices: dict[str, int] = field(name="term_numbers")
    diseases: list[str]
    disease_names: list[str]
    xrefs: list[list[str]]
    presentations: dict[int, Presentation]


class Priors(NamedTuple):
    """Query-independent values, with one element or row per disease."""

    cases: Floats
    """Count of indexed case reports."""
    cohort: Floats
    """The largest patient count among the disease's annotations."""
    mentions: Floats
    """Count of the diseases whose name or definition mentions this one."""
    has_presentation: Floats
    oldest_years: Floats
    is_omim_only: Floats
    borrowed: Matrix
    """[diseases, terms] frequencies from all sources except the disease's own HPO annotations."""


class Literature(NamedTuple):
    rarity: Floats
    """Inverse document frequency of each word."""
    profiles: Matrix
    """[words, diseases] TF-IDF profiles, built from both descriptions and cases."""
    likelihoods: Matrix
    expected: Floats
    """Expected value of `likelihoods` for each disease, under the background word distribution."""
    postings: Matrix
    """[words, publications]"""
    subjects: Matrix
    """[diseases, publications]"""
    ids: NDArray[Any]
    titles: NDArray[Any]


class SearchData(NamedTuple):
    names: Names
    phrases: PhraseMatcher
    phenotypes: Phenotypes
    priors: Priors
    literature: Literature

    def save(self, directory: Path) -> None:
        for name in self._fields[1:]:
            save_arrays(directory / name, getattr(self, name)._asdict())
        (directory / "names.json").write_bytes(msgspec.json.encode(self.names))

    @classmethod
    def load(cls, directory: Path) -> "SearchData":
        return cls(
            msgspec.json.decode((directory / "names.json").read_bytes(), type=Names),
            PhraseMatcher(**load_arrays(directory / "phrases")),
            Phenotypes(**load_arrays(directory / "phenotypes")),
            Priors(**load_arrays(directory / "priors")),
            Literature(**load_arrays(directory / "literature")),
        )
