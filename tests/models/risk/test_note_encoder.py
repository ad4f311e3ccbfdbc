"""The note encoder, and weights files that contain its previous version."""

import copy
import lzma
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import hl7
from tocsin.adapters.inference.local import LocalInference
from tocsin_models.common.config import ModelSources
from tocsin_models.risk.cohort import Cohort, Head
from tocsin_models.risk.note_encoder import NOTE_EMBEDDING_SIZE, NoteEncoder
from tocsin_models.risk.note_tokens import tokenize_note
from tocsin_models.risk.predictor import Predictor
from tocsin_models.risk.word_vectors import MIN_PATIENT_COUNT, pretrain_terms

RELEASED_NOTES = ["Drains are filling briskly. Looks pale, Hb 7.2.", "Drains are dry.\nComfortable.", "--"]
RELEASED_RISKS = [0.5292978, 0.5535145, 0.5471555, 0.5503292]


def train_encoder(texts, labels):
    """Train on one note per patient."""
    torch.manual_seed(0)
    encoder, notes, labels = NoteEncoder(1), list(map(tokenize_note, texts)), torch.tensor(labels).float()[:, None]
    encoder.pretrain([[note] for note in notes], labels.mean(0))
    optimizer = torch.optim.AdamW(encoder.parameters(), 5e-3, fused=True)
    for _ in range(30):
        optimizer.zero_grad()
        encoder.compute_loss(notes, labels).backward()
        optimizer.step()
    return encoder.eval().requires_grad_(False)


def score_texts(encoder, *texts):
    return encoder.compute_scores(encoder(list(map(tokenize_note, texts))))[:, 0]


@pytest.fixture(scope="module")
def encoder():
    texts = ["Has bleeding, no pain.", "Has pain, no bleeding."] * 20
    return train_encoder([*texts, "Okonkwo has bleeding, no pain."], [1, 0] * 20 + [1])


def test_word_order_distinguishes_a_negated_finding(encoder):
    affirmed_score, negated_score = score_texts(encoder, "Has bleeding, no pain.", "Has pain, no bleeding.")
    assert affirmed_score > negated_score + 1


def test_embedding_is_independent_of_the_other_notes_in_the_batch(encoder):
    notes = list(map(tokenize_note, ["No pain. Has bleeding.", "", "Pain", "出血 😀", "Has pain. " * 500]))
    embeddings = encoder(notes)
    assert embeddings.shape == (len(notes), NOTE_EMBEDDING_SIZE) and embeddings.isfinite().all()
    torch.testing.assert_close(embeddings, torch.cat([encoder([note]) for note in notes]))


def test_linear_path_is_excluded_from_the_embeddings_in_training(encoder):
    training_encoder = copy.deepcopy(encoder).train().requires_grad_()
    training_encoder.zero_grad()
    training_encoder([tokenize_note("Has bleeding, no pain.")]).sum().backward()
    assert training_encoder.coefficients.grad is None and training_encoder.to_sentence.weight.grad.any()


def test_training_stores_no_coefficient_for_a_surname(encoder):
    surname, finding = tokenize_note("Okonkwo bleeding")[:2]
    assert not encoder.coefficients[surname].any() and encoder.coefficients[finding].all()


@pytest.mark.parametrize("patient_count", [MIN_PATIENT_COUNT - 1, MIN_PATIENT_COUNT])
def test_word_is_stored_only_if_enough_patients_have_it(patient_count):
    notes_by_patient = [[tokenize_note("Okonkwo is pale.")] * 50] * patient_count + [[tokenize_note("He is pale.")]] * 9
    term_weights, word_vectors = pretrain_terms(notes_by_patient)
    bucket, is_expected = tokenize_note("Okonkwo")[0], patient_count == MIN_PATIENT_COUNT
    assert bool(term_weights[bucket]) == bool(word_vectors[bucket].any()) == is_expected


def test_cooccurring_words_get_similar_vectors():
    texts = ["Bleeding, transfused.", "Cough with sputum."] * 10
    vectors = pretrain_terms([[tokenize_note(text)] for text in texts]).word_vectors.float()
    bleeding, transfused, sputum = vectors[tokenize_note("bleeding transfused sputum")[:3]]
    assert bleeding @ transfused > 0 > bleeding @ sputum


@pytest.mark.parametrize("texts", [["Pale."], ["Pale."] * 6, [""] * 6])
def test_degenerate_corpus_gives_finite_embeddings(texts):
    assert score_texts(train_encoder(texts, [0] * len(texts)), "Pale.", "Unseen").isfinite().all()


@pytest.fixture
def released_weights_path(tmp_path):
    """A file that the release wrote, with sparse random weights so that it compresses."""
    path = tmp_path / "weights.safetensors"
    path.write_bytes(lzma.decompress((Path(__file__).parent / "released" / "notes.safetensors.xz").read_bytes()))
    return path


def test_released_weights_with_notes_give_the_released_risks_in_batch(released_weights_path):
    values, labels = np.full((4, 1), 80, np.float32), {Head("bleeding", "6h"): np.zeros(4)}
    notes = {1: RELEASED_NOTES[:1], 3: RELEASED_NOTES[1:]}
    cohort = Cohort("", ["heart_rate"], values, np.array([0, 4]), np.zeros(1), labels, notes=notes)
    predictor = Predictor.load(released_weights_path)
    assert predictor.version == "risk-037f311a0765"
    assert predictor.predict_risks(cohort)["bleeding.6h"] == pytest.approx(RELEASED_RISKS, abs=1e-6)


def test_released_weights_with_notes_are_served_with_the_released_risk(
    released_weights_path, create_harness, backbones
):
    harness = create_harness(inference=LocalInference(ModelSources(risk_weights=released_weights_path)))
    harness.send_inputs(*(hl7.build_results(60 * hour, born="", heart_rate=80) for hour in range(2)))
    harness.send_inputs(hl7.build_note(RELEASED_NOTES[0], 60))
    assert harness.patients["GH/1"]["risks"]["bleeding"]["6h"] == pytest.approx(RELEASED_RISKS[1], abs=1e-4)
