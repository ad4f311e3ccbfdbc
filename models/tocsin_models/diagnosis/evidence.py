"""Evidence for a suggested disease: the matching findings and words, and the supporting publications."""

from collections.abc import Iterator, Sequence

import numpy as np

from tocsin_models.common.sparse import normalize_rows
from tocsin_models.diagnosis.mining import BUCKET_COUNT
from tocsin_models.diagnosis.phenotypes import MIN_USUAL_FREQUENCY
from tocsin_models.diagnosis.query import Episode, merge_episodes
from tocsin_models.diagnosis.ranking import Queries, multiply_rows
from tocsin_models.diagnosis.search_data import SearchData
from tocsin_models.notes.tokenizer import TOKEN, hash_token
from tocsin_schemas.records import Diagnosis, Note, Support

_MAX_FINDINGS, _MAX_WORDS, _MAX_SOURCES = 12, 6, 3
# Minimum lift (frequency relative to all diseases) at which a related term is reported.
_MIN_RELATED_LIFT = 8
_PRESENTATION_SOURCE_ID = "tocsin:presentations"


class Explainer:
    def __init__(
        self, notes: Sequence[Note], episodes: Sequence[Episode], top_diseases: Sequence[int], search_data: SearchData
    ) -> None:
        merged_episode = merge_episodes(episodes)
        phenotypes = search_data.phenotypes
        literature = search_data.literature
        self._episodes, self._top_diseases, self._search_data = episodes, top_diseases, search_data
        self._observed, self._excluded = (
            np.array(sorted(terms), np.int64) for terms in (merged_episode.observed, merged_episode.excluded)
        )
        frequencies = phenotypes.frequencies[:, top_diseases]
        words = normalize_rows(Queries.from_episodes([merged_episode], search_data).words)
        self._lifts = (phenotypes.compute_lifts(self._observed) @ frequencies).toarray()
        self._observed_frequencies, self._excluded_frequencies = (
            frequencies[terms].toarray() for terms in (self._observed, self._excluded)
        )
        tokens = dict.fromkeys(token.lower() for note in notes for token in TOKEN.findall(note.text))
        tokens_by_bucket = {hash_token(token) % BUCKET_COUNT: token for token in tokens if token.isalpha()}
        self._query_tokens = [tokens_by_bucket.get(bucket) for bucket in words.indices.tolist()]
        self._word_contributions = words.data[:, None] * literature.profiles[words.indices][:, top_diseases].toarray()
        self._similarities = multiply_rows(words, literature.postings)[0]

    @property
    def max_word_similarity(self) -> float:
        return float(self._word_contributions.sum(0).max())

    def _build_finding(self, term: int, is_related: bool = False) -> Support:
        names = self._search_data.names
        note_names = [episode.name for episode in self._episodes if term in episode.observed | episode.excluded]
        kind = "related_finding" if is_related else "finding"
        return Support(
            kind=kind,
            id=names.terms[term],
            text=names.term_names[term],
            notes=list(dict.fromkeys([note_names[0], note_names[-1]])),
        )

    def _list_sources(self, disease: int) -> Iterator[Support]:
        names, literature = self._search_data.names, self._search_data.literature
        yield Support(kind="source", id=names.diseases[disease], text="Its entry in the HPO annotations or in Orphanet")
        if presentation := names.presentations.get(disease):
            exposures = f". Exposures: {presentation.exposures}" if presentation.exposures else ""
            text = f"Typical presentation (model-written, not reviewed): {presentation.findings}{exposures}"
            yield Support(kind="source", id=_PRESENTATION_SOURCE_ID, text=text)
        publications = literature.subjects[[disease]]
        relevance = self._similarities[publications.indices] * publications.data
        for index in np.argsort(-relevance)[: min(_MAX_SOURCES, np.count_nonzero(relevance))]:
            publication_id, title = (
                column[publications.indices[index]].decode(errors="ignore")
                for column in (literature.ids, literature.titles)
            )
            yield Support(kind="source", id=publication_id, text=title)

    def build_diagnosis(self, rank_index: int, score: float) -> Diagnosis:
        disease = self._top_diseases[rank_index]
        names = self._search_data.names
        lifts = self._lifts[:, rank_index]
        has_term = self._observed_frequencies[:, rank_index] > 0
        ranked_rows = np.lexsort((-lifts, ~has_term))
        findings = [row for row in ranked_rows if has_term[row] or lifts[row] >= _MIN_RELATED_LIFT][:_MAX_FINDINGS]
        word_contributions = self._word_contributions[:, rank_index]
        words = [
            word
            for row in np.argsort(-word_contributions)
            if word_contributions[row] > 0 and (word := self._query_tokens[row])
        ][:_MAX_WORDS]
        contradicting_terms = self._excluded[self._excluded_frequencies[:, rank_index] >= MIN_USUAL_FREQUENCY]
        return Diagnosis(
            id=names.diseases[disease],
            xrefs=names.xrefs[disease],
            name=names.disease_names[disease],
            score=float(f"{score:.4g}"),
            evidence=[
                *(self._build_finding(self._observed[row], is_related=not has_term[row]) for row in findings),
                *([Support(kind="words", text=", ".join(words))] if words else []),
                *self._list_sources(disease),
            ],
            against=[self._build_finding(term) for term in contradicting_terms[:_MAX_FINDINGS]],
        )
