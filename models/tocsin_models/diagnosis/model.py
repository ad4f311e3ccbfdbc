"""Differential diagnosis as a tensor function. See `tocsin_schemas.tensors.DIAGNOSIS`."""

import numpy as np

from tocsin_models.common.config import ModelSources
from tocsin_models.diagnosis.evidence import Explainer
from tocsin_models.diagnosis.index import LiteratureIndex
from tocsin_models.diagnosis.query import extract_age_years, extract_episodes, merge_episodes
from tocsin_models.diagnosis.ranking import rank_diseases
from tocsin_models.diagnosis.search_data import SearchData
from tocsin_models.notes.validation import validate_notes
from tocsin_schemas.records import DiagnosisRequest, Differential
from tocsin_schemas.tensors import Tensors, pack_json

# Minimum word similarity for returning diagnoses when the notes contain no phenotype.
_MIN_WORD_SIMILARITY = 0.15


def build_differential(request: DiagnosisRequest, search_data: SearchData) -> Differential:
    names, (skipped, status) = search_data.names, validate_notes(request.notes)
    reply = Differential(status=status, skipped=skipped, model_version=names.version, hpo_version=names.hpo_version)
    if status != "ok":
        return reply
    notes = [note for note in request.notes if note.name not in skipped]
    episodes = extract_episodes(notes, search_data)
    if (merged_episode := merge_episodes(episodes)).keys:
        probabilities = rank_diseases(
            episodes, extract_age_years(notes) if request.age_years is None else request.age_years, search_data
        )
        top_diseases = np.argsort(-probabilities, kind="stable")[: request.top].tolist()
        explainer = Explainer(notes, episodes, top_diseases, search_data)
        if merged_episode.observed or explainer.max_word_similarity >= _MIN_WORD_SIMILARITY:
            reply.diagnoses = [
                explainer.build_diagnosis(rank_index, probabilities[disease])
                for rank_index, disease in enumerate(top_diseases)
            ]
            reply.findings = {names.terms[term]: names.term_names[term] for term in sorted(merged_episode.observed)}
    reply.status = "ok" if reply.diagnoses else "no_findings"
    return reply


class DiagnosisModel:
    def __init__(self, sources: ModelSources) -> None:
        self._index = LiteratureIndex.from_directory(sources.literature)
        self._index.load_search_data()

    def __call__(self, inputs: Tensors) -> Tensors:
        request = DiagnosisRequest.model_validate_json(inputs["request"].tobytes())
        return {"reply": pack_json(build_differential(request, self._index.load_search_data()))}
