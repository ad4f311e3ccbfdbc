"""Rank metrics of the true disease: by source, after an added finding, against a baseline, and by corpus size."""

import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.naive_bayes import MultinomialNB

from tocsin_models.common import bootstrap
from tocsin_models.common.sparse import Floats, map_values
from tocsin_models.diagnosis.catalogue import Catalogue
from tocsin_models.diagnosis.evaluation.cases import (
    PAPER_KEPT,
    PRESENTATION,
    TWO_EPISODES,
    Case,
    CaseScorer,
    compute_ranks,
)
from tocsin_models.diagnosis.index import LiteratureIndex
from tocsin_models.diagnosis.index_writer import load_segments, read_diseases
from tocsin_models.diagnosis.mining import MinedSegment
from tocsin_models.diagnosis.query import extract_age_years, extract_episodes, merge_episodes
from tocsin_models.diagnosis.ranking import Queries, combine_features, get_weights, rank_diseases
from tocsin_models.diagnosis.search_data_builder import build_search_data

Row = dict[str, Any]
_DISEASE_COUNTS = (10, 100, 1000, 10**6)
_CORPUS_FRACTIONS = (1 / 16, 1 / 4)
_SMOOTHING = 0.1
_MAX_EXTENDED_CASES = 300
_MIN_SUPPORTING_FREQUENCY = 0.3


def _score_cases(scorer: CaseScorer, cases: Sequence[Case]) -> Floats:
    if cases[0].task == TWO_EPISODES:
        search_data = scorer.search_data
        return np.stack(
            [
                rank_diseases(extract_episodes(case.notes, search_data), extract_age_years(case.notes), search_data)
                for case in cases
            ]
        )
    weights = get_weights(scorer.search_data, cases[0].has_prose)
    return np.concatenate([combine_features(features, weights) for features in scorer.compute_features(cases)])


def _compute_rank_metrics(ranks: NDArray[Any], papers: NDArray[Any]) -> Row:
    weights = bootstrap.compute_bootstrap_weights(papers)
    _, paper_indices, case_counts = np.unique(papers, return_inverse=True, return_counts=True)
    return {
        "cases": len(ranks),
        **bootstrap.summarize_metrics(
            mrr=bootstrap.compute_mean(1 / ranks, weights), top_1=bootstrap.compute_mean(ranks == 1, weights)
        ),
        "top_10": float((ranks <= 10).mean()),
        "mrr_by_paper": float((1 / ranks / case_counts[paper_indices]).sum() / len(case_counts)),
        "disease_unknown": float(np.isinf(ranks).mean()),
    }


def _evaluate_task(scorer: CaseScorer, cases: Sequence[Case]) -> Iterator[Row]:
    scores = _score_cases(scorer, cases)
    true_indices = scorer.get_true_indices(cases)
    candidates = scorer.get_candidate_mask(cases[0])
    ranks = compute_ranks(scores, true_indices, candidates)
    unrestricted_ranks = compute_ranks(scores, true_indices)
    sources, papers = np.array([case.source for case in cases]), np.array([case.paper for case in cases])
    for source in (*np.unique(sources).tolist(), *["all"] * (len(set(sources)) > 1)):
        is_selected = (sources == source) | (source == "all")
        row_labels = {
            "measure": "ranking",
            "task": cases[0].task,
            "source": source,
            "candidates": int(candidates.sum()),
        }
        yield (
            row_labels
            | _compute_rank_metrics(ranks[is_selected], papers[is_selected])
            | {"mrr_among_all": float((1 / unrestricted_ranks[is_selected]).mean())}
        )


def _rank_cases(scorer: CaseScorer, cases: Sequence[Case]) -> NDArray[np.float64]:
    return compute_ranks(
        _score_cases(scorer, cases), scorer.get_true_indices(cases), scorer.get_candidate_mask(cases[0])
    )


def _evaluate_added_findings(scorer: CaseScorer, cases: Sequence[Case]) -> Iterator[Row]:
    """Add one frequent finding of the true disease to each case, and report how the disease's rank changes."""
    search_data, generator, pairs = scorer.search_data, random.Random(0), []
    frequencies = search_data.priors.borrowed
    sampled_cases = generator.sample(cases, min(len(cases), _MAX_EXTENDED_CASES))
    for case, disease in zip(sampled_cases, scorer.get_true_indices(sampled_cases), strict=True):
        episode, row = merge_episodes(extract_episodes(case.notes, search_data)), frequencies[[disease]]
        terms = set(row.indices[row.data >= _MIN_SUPPORTING_FREQUENCY].tolist()) - episode.observed - episode.excluded
        if disease >= 0 and terms:
            (note,), term_id = case.notes, search_data.names.terms[generator.choice(sorted(terms))]
            extended_note = note.model_copy(update={"observed": [*note.observed, term_id]})
            pairs.append((case, case._replace(notes=[extended_note])))
    if pairs:
        before, after = (_rank_cases(scorer, variant) for variant in zip(*pairs, strict=True))
        changes = {"better": float((after < before).mean()), "worse": float((after > before).mean())}
        yield {"measure": "added_finding", "task": cases[0].task, "cases": len(pairs)} | changes


def _compare_with_classifier(
    scorer: CaseScorer, cases: Sequence[Case], segments: Sequence[MinedSegment]
) -> Iterator[Row]:
    """Compare with naive Bayes. It is trained on the indexed cases, so it predicts only diseases that have one."""
    search_data = scorer.search_data
    true_indices = scorer.get_true_indices(cases)
    scores = _score_cases(scorer, cases)
    words, diseases = (
        sparse.vstack([getattr(segment.mined, field_name)[segment.is_case] for segment in segments])
        for field_name in ("words", "diseases")
    )
    frequent_words = np.flatnonzero(np.bincount(words.indices) >= 3)
    classifier = MultinomialNB(alpha=_SMOOTHING).fit(
        map_values(words[:, frequent_words], np.ones_like), diseases.argmax(1), diseases.max(1).toarray()
    )
    query_words = Queries.from_episodes(
        [merge_episodes(extract_episodes(case.notes, search_data)) for case in cases], search_data
    ).words
    classifier_scores = np.full(scores.shape, -np.inf, np.float32)
    classifier_scores[:, classifier.classes_] = classifier.predict_joint_log_proba(
        map_values(query_words[:, frequent_words], np.ones_like)
    )
    diseases_by_case_count = np.argsort(-search_data.priors.cases, kind="stable")
    diseases_by_case_count = diseases_by_case_count[scorer.get_candidate_mask(cases[0])[diseases_by_case_count]]
    for disease_count in _DISEASE_COUNTS:
        candidates = np.isin(np.arange(scores.shape[1]), diseases_by_case_count[:disease_count])
        if (is_selected := candidates[true_indices] & (true_indices >= 0)).any():
            mrr_values = (
                float((1 / compute_ranks(model_scores[is_selected], true_indices[is_selected], candidates)).mean())
                for model_scores in (scores, classifier_scores)
            )
            row_labels = {
                "measure": "mrr_by_diseases",
                "diseases": int(candidates.sum()),
                "cases": int(is_selected.sum()),
            }
            yield row_labels | dict(zip(("search", "naive_bayes"), mrr_values, strict=True))


def _evaluate_corpus_sizes(
    cases: Sequence[Case], catalogue: Catalogue, segments: Sequence[MinedSegment]
) -> Iterator[Row]:
    for fraction in _CORPUS_FRACTIONS:
        generator = np.random.default_rng(0)
        sampled_segments = [
            segment._replace(is_case=segment.is_case & (generator.random(len(segment.is_case)) < fraction))
            for segment in segments
        ]
        ranks = _rank_cases(CaseScorer(build_search_data(catalogue, sampled_segments, "")), cases)
        report_count = sum(int(segment.is_case.sum()) for segment in sampled_segments)
        yield {"measure": "mrr_by_corpus", "case_reports": report_count, "mrr": float((1 / ranks).mean())}


def evaluate_diagnosis(tasks: Mapping[str, Sequence[Case]], index: LiteratureIndex) -> Iterator[Row]:
    scorer = CaseScorer(index.load_search_data())
    for cases in tasks.values():
        yield from _evaluate_task(scorer, cases)
    for task in (PRESENTATION, PAPER_KEPT):
        if task in tasks:
            yield from _evaluate_added_findings(scorer, tasks[task])
    if PRESENTATION in tasks and scorer.search_data.priors.cases.any() and (manifest := index.read_manifest()):
        catalogue = Catalogue(read_diseases(index.directory, manifest))
        segments = list(load_segments(index.directory, manifest.segments, catalogue)[0].values())
        yield from _compare_with_classifier(scorer, tasks[PRESENTATION], segments)
        yield from _evaluate_corpus_sizes(tasks[PRESENTATION], catalogue, segments)
