"""Builds the search arrays from the disease catalogue and the mined publications."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tocsin_models.common.sparse import Floats, Matrix, build_matrix, map_values, scale_rows
from tocsin_models.diagnosis.bundle import Presentation, read_presentations
from tocsin_models.diagnosis.catalogue import Annotation, Catalogue, read_annotations
from tocsin_models.diagnosis.mining import (
    BUCKET_COUNT,
    MinedSegment,
    build_phenotype_matcher,
    count_mentions,
    count_words,
    find_phenotype_terms,
    sum_by_disease,
)
from tocsin_models.diagnosis.ontology import read_ontology
from tocsin_models.diagnosis.phenotypes import Phenotypes
from tocsin_models.diagnosis.search_data import Names, Priors, SearchData
from tocsin_models.diagnosis.word_index import DescriptionWords, build_literature
from tocsin_models.notes.tokenizer import TokenBatch

_MAX_AGE_YEARS_BY_ONSET = {"Antenatal": 2, "Neonatal": 5, "Infancy": 12, "Childhood": 25, "Adolescent": 40}
_DEFAULT_MAX_AGE_YEARS = 120
_SUBTYPE_QUALIFIER = re.compile(r"\b(?:type|autosomal|dominant|recessive|linked|\w{1,3}|\w*\d\w*)\b|\W")


class AnnotationSummary(NamedTuple):
    frequencies: Matrix
    """[diseases, terms]"""
    exclusions: Matrix
    """[diseases, terms], from -1 if every patient has the term to 1 if none of many examined patients has it."""
    cohort_sizes: Floats
    """The largest patient count among each disease's annotations."""


def summarize_annotations(
    annotations: Iterable[Annotation], disease_indices: dict[str, int], disease_count: int
) -> AnnotationSummary:
    entries = [
        (
            disease_indices[annotation.disease],
            annotation.term,
            annotation.affected_count,
            annotation.patient_count,
            annotation.is_counted,
        )
        for annotation in annotations
        if annotation.disease in disease_indices
    ]
    rows, terms, affected_counts, patient_counts, is_counted = np.array(entries).reshape(-1, 5).T
    affected_counts, totals, counted_totals = (
        build_matrix(rows, terms, counts, (disease_count, len(read_ontology().ids)))
        for counts in (affected_counts, patient_counts, patient_counts * is_counted)
    )
    frequencies = affected_counts * map_values(totals, lambda counts: 1 / (counts + 0.5))
    balances = (totals - 2 * affected_counts) * map_values(totals, lambda counts: 1 / (counts + 2))
    # Absence counts for a disease only where patients were examined for the term, not for a label such as "occasional".
    exclusions = balances.minimum(0) + balances.maximum(0) * (counted_totals > 0)
    return AnnotationSummary(frequencies, exclusions, counted_totals.max(1).toarray())


def _average_linked_rows(pairs: Sequence[tuple[int, int]], frequencies: Matrix) -> Matrix:
    sources, targets = np.array(pairs).reshape(-1, 2).T
    links = build_matrix(sources, targets, 1, (frequencies.shape[0],) * 2)
    return scale_rows(links, 1 / links.sum(1).clip(1)) @ frequencies


def _infer_from_related_diseases(catalogue: Catalogue, frequencies: Matrix) -> Matrix:
    """Infer term frequencies from broader and narrower Orphanet diseases, and from other subtypes of a series."""
    disease_indices, series = catalogue.disease_indices, dict[str, list[int]]()
    related = [
        (disease_index, disease_indices[disease_id])
        for disease_index, disease in enumerate(catalogue.diseases)
        for disease_id in disease.related
        if disease_id in disease_indices
    ]
    for disease_index, disease in enumerate(catalogue.diseases):
        series.setdefault(_SUBTYPE_QUALIFIER.sub("", disease.name.lower()), []).append(disease_index)
    siblings = [
        (source, target)
        for name, members in series.items()
        if name
        for source in members
        for target in members
        if source != target
    ]
    inferred_frequencies = _average_linked_rows(
        [*related, *((target, source) for source, target in related)], frequencies
    ).maximum(_average_linked_rows(siblings, frequencies))
    return map_values(inferred_frequencies, lambda values: 0.4 * values * (values > 0.05))


def _count_description_words(
    segments: Sequence[MinedSegment], names: TokenBatch, definitions: TokenBatch, curated_frequencies: Matrix
) -> Matrix:
    labels, (disease_count, term_count) = read_ontology().labels, curated_frequencies.shape
    term_name_words, term_synonym_words = (
        map_values(count_words(TokenBatch.from_texts(texts), term_count), np.ones_like)
        for texts in ((term_labels[0] for term_labels in labels), map(". ".join, labels))
    )
    counts = (
        3 * map_values(count_words(names, disease_count), np.ones_like)
        + 2 * count_words(definitions, disease_count)
        + curated_frequencies @ (term_name_words + 0.3 * term_synonym_words)
    )
    shape = disease_count, BUCKET_COUNT
    return counts + 0.5 * sum_by_disease(segments, "is_description", lambda mined: mined.words, shape)


def _find_presentations(catalogue: Catalogue) -> dict[int, Presentation]:
    return {
        catalogue.disease_indices[presentation.id]: presentation
        for presentation in read_presentations()
        if presentation.id in catalogue.disease_indices
    }


def build_search_data(catalogue: Catalogue, segments: Sequence[MinedSegment], version: str) -> SearchData:
    ontology, diseases = read_ontology(), catalogue.diseases
    shape = disease_count, _ = len(diseases), len(ontology.ids)
    annotated_frequencies, exclusions, cohort_sizes = summarize_annotations(
        read_annotations()[1], catalogue.disease_indices, disease_count
    )
    entries = [
        (disease_index, ontology.term_indices[term], frequency)
        for disease_index, disease in enumerate(diseases)
        for term, frequency in disease.phenotypes.items()
        if term in ontology.term_indices
    ]
    rows, terms, frequencies = np.array(entries).reshape(-1, 3).T
    orphanet_frequencies = build_matrix(rows, terms, frequencies, shape)
    names = TokenBatch.from_texts(". ".join([disease.name, *disease.synonyms]) for disease in diseases)
    definitions = TokenBatch.from_texts(disease.definition for disease in diseases)
    presentations = _find_presentations(catalogue)
    rows_by_disease = [presentations.get(index, Presentation("", "", "", "")) for index in range(disease_count)]
    findings = TokenBatch.from_texts(row.findings for row in rows_by_disease)
    exposures = TokenBatch.from_texts(row.exposures for row in rows_by_disease)
    case_counts = sum(
        (segment.is_case @ segment.mined.diseases for segment in segments), np.zeros(disease_count, np.float32)
    )
    curated_frequencies = annotated_frequencies.maximum(0.8 * orphanet_frequencies)
    inferred_frequencies = (
        (0.8 * orphanet_frequencies)
        .maximum(0.7 * find_phenotype_terms(names, disease_count))
        .maximum(0.55 * find_phenotype_terms(findings, disease_count))
        .maximum(0.4 * find_phenotype_terms(definitions, disease_count))
        .maximum(
            map_values(
                sum_by_disease(segments, "is_description", lambda mined: mined.terms, shape),
                lambda values: np.full_like(values, 0.15),
            )
        )
        .maximum(
            scale_rows(sum_by_disease(segments, "is_case", lambda mined: mined.terms, shape), 1 / (case_counts + 1.5))
        )
        .maximum(_infer_from_related_diseases(catalogue, curated_frequencies))
    )
    term_names = [labels[0] for labels in ontology.labels]
    description_words = DescriptionWords(
        _count_description_words(segments, names, definitions, curated_frequencies),
        count_words(findings, disease_count),
        count_words(exposures, disease_count),
    )
    mentions = sum(
        count_mentions(catalogue.mention_matcher, words, (disease_count,) * 2) for words in (names, definitions)
    )
    max_ages_years = [
        max(
            (_MAX_AGE_YEARS_BY_ONSET.get(onset, _DEFAULT_MAX_AGE_YEARS) for onset in disease.onsets),
            default=_DEFAULT_MAX_AGE_YEARS,
        )
        for disease in diseases
    ]
    return SearchData(
        Names(
            version,
            ontology.version,
            ontology.ids,
            term_names,
            ontology.term_indices,
            [disease.id for disease in diseases],
            [disease.name for disease in diseases],
            catalogue.build_xrefs(),
            presentations,
        ),
        build_phenotype_matcher(),
        Phenotypes.fit(annotated_frequencies.maximum(inferred_frequencies), exclusions, ontology.ancestors),
        Priors(
            case_counts,
            cohort_sizes,
            map_values(mentions, np.ones_like).sum(0),
            np.array([bool(row.id) for row in rows_by_disease], np.float32),
            np.array(max_ages_years, np.float32),
            np.array([disease.id.startswith("OMIM:") for disease in diseases], np.float32),
            inferred_frequencies,
        ),
        build_literature(segments, description_words, case_counts),
    )
