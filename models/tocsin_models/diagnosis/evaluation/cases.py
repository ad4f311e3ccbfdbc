"""Labelled cases, and the ranking features of every disease for each case."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tocsin_models.common.csv_columns import ColumnType
from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.parquet import has_columns, read_table
from tocsin_models.common.sparse import Floats
from tocsin_models.diagnosis.catalogue import read_annotations
from tocsin_models.diagnosis.query import extract_age_years, extract_episodes, merge_episodes
from tocsin_models.diagnosis.ranking import Features, Queries, compute_coded_features, compute_features
from tocsin_models.diagnosis.search_data import SearchData
from tocsin_models.diagnosis.search_data_builder import summarize_annotations
from tocsin_schemas.records import Note

PRESENTATION, TWO_EPISODES = "presentation", "presentation and work-up"
PAPER_KEPT, PAPER_REMOVED = "phenopacket, own paper kept", "phenopacket, own paper removed"
_CASE_BATCH_SIZE = 100


class Case(NamedTuple):
    task: str
    source: str
    paper: str
    notes: list[Note]
    disease: str

    @property
    def has_prose(self) -> bool:
        return self.task in (PRESENTATION, TWO_EPISODES)


def _read_prose_cases(table: Path) -> Iterator[Case]:
    flags = ["named_in_presentation", "named_in_workup"]
    columns = ["source", "publication", "presentation", "workup", "orpha_id", *flags]
    column_types = dict.fromkeys(flags, ColumnType.BOOLEAN) | dict.fromkeys(
        ("presentation", "workup"), ColumnType.VERBATIM
    )
    for row in read_table(table, columns, column_types).to_pylist():
        if row["orpha_id"] and not row["named_in_presentation"]:
            notes = [Note(name=column, text=row[column]) for column in ("presentation", "workup") if row[column]]
            yield Case(PRESENTATION, row["source"], row["publication"], notes[:1], row["orpha_id"])
            if len(notes) == 2 and not row["named_in_workup"]:
                yield Case(TWO_EPISODES, row["source"], row["publication"], notes, row["orpha_id"])


def _read_phenopacket_cases(table: Path) -> Iterator[Case]:
    term_columns = dict.fromkeys(("observed", "excluded"), ColumnType.RECORDS)
    for row in read_table(table, ["pmid", "disease_id", *term_columns], term_columns).to_pylist():
        observed, excluded = ([term["id"] for term in row[column] or ()] for column in term_columns)
        notes = [Note(name="phenopacket", observed=observed, excluded=excluded)]
        yield from (
            Case(task, "phenopackets", row["pmid"], notes, row["disease_id"]) for task in (PAPER_KEPT, PAPER_REMOVED)
        )


def read_cases(tables: Sequence[Path], split: str) -> dict[str, list[Case]]:
    """Return the cases of `split`, grouped by task. Papers are divided equally between `val` and `test`."""
    cases_by_task = defaultdict(list)
    for table in tables:
        for case in (_read_phenopacket_cases if has_columns(table, ["disease_id", "observed"]) else _read_prose_cases)(
            table
        ):
            if ("val", "test")[zlib.crc32((case.paper or "").encode()) % 2] == split:
                cases_by_task[case.task].append(case)
    if not cases_by_task:
        raise ModelInputError(f"no case is in the split {split}; the splits are val and test")
    return cases_by_task


class CaseScorer:
    def __init__(self, search_data: SearchData) -> None:
        self.search_data, names = search_data, search_data.names
        self._disease_ids = [
            (disease_id, *xrefs) for disease_id, xrefs in zip(names.diseases, names.xrefs, strict=True)
        ]
        self._disease_indices = {
            disease_id: disease_index for disease_index, ids in enumerate(self._disease_ids) for disease_id in ids
        }
        self._annotations = defaultdict(list)
        for annotation in read_annotations()[1]:
            self._annotations[self._disease_indices.get(annotation.disease)].append(annotation)

    def get_true_indices(self, cases: Sequence[Case]) -> NDArray[np.int64]:
        """Return the index of each case's true disease, or -1 if it is not in the catalogue."""
        return np.array([self._disease_indices.get(case.disease, -1) for case in cases])

    def get_candidate_mask(self, case: Case) -> NDArray[np.bool_]:
        """Return a mask of the diseases that have an id in the vocabulary (OMIM or ORPHA) of the case's label."""
        return np.array([any(disease_id[:4] == case.disease[:4] for disease_id in ids) for ids in self._disease_ids])

    def _exclude_source_papers(self, cases: Sequence[Case], queries: Queries, features: Features) -> None:
        true_indices, search_data = self.get_true_indices(cases), self.search_data
        rows = np.flatnonzero(true_indices >= 0).tolist()
        remaining_annotations = (
            annotation._replace(disease=str(row))
            for row in rows
            for annotation in self._annotations[true_indices[row]]
            if cases[row].paper not in annotation.references.split(";")
        )
        frequencies, exclusions, cohort_sizes = summarize_annotations(
            remaining_annotations, {str(row): row for row in rows}, len(cases)
        )
        ablated_phenotypes = search_data.phenotypes.replace_diseases(
            frequencies.maximum(search_data.priors.borrowed[true_indices]), exclusions
        )
        for name, values in compute_coded_features(queries, ablated_phenotypes, cohort_sizes).items():
            features[name] = features[name].copy()
            features[name][rows, true_indices[rows]] = np.broadcast_to(values, (len(cases),) * 2)[rows, rows]

    def compute_features(self, cases: Sequence[Case]) -> Iterator[Features]:
        """Yield per batch the [cases, diseases] features, with episodes merged."""
        search_data = self.search_data
        for batch in batched(cases, _CASE_BATCH_SIZE):
            queries = Queries.from_episodes(
                [merge_episodes(extract_episodes(case.notes, search_data)) for case in batch], search_data
            )
            ages: Any = np.array([[extract_age_years(case.notes) or 0] for case in batch], np.float32)
            shape = len(batch), len(self._disease_ids)
            features = {
                name: np.broadcast_to(feature, shape)
                for name, feature in compute_features(queries, ages, search_data, batch[0].has_prose).items()
            }
            if batch[0].task == PAPER_REMOVED:
                self._exclude_source_papers(batch, queries, features)
            yield features


def compute_ranks(scores: Floats, true_indices: NDArray[np.int64], candidates: Any = True) -> NDArray[np.float64]:
    """Return the rank of each true disease. Ties take the worst rank, and index -1 has rank infinity."""
    is_ranked_higher = (scores >= scores[np.arange(len(true_indices)), true_indices][:, None]) & candidates
    ranks: NDArray[np.float64] = np.where(true_indices >= 0, is_ranked_higher.sum(1).clip(1), np.inf)
    return ranks
