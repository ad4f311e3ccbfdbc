import msgspec
import pytest

from tests.support.summaries import summarize_texts
from tocsin_models.summary.classifier import training
from tocsin_models.summary.classifier.model import CODE_STATUS_LABEL, ROUTINE_LABEL, SentenceClassifier, Weights
from tocsin_models.summary.event_patterns import EVENT_TYPES, find_event_matches


def get_events(*texts):
    return [(line.text, line.event) for line in summarize_texts(*texts, words=1).lines]


@pytest.mark.parametrize(
    ("sentence", "expected_event"),
    [
        ("Drain dumped 900 cc of blood in an hour.", "bleeding"),
        ("Tonic-clonic episode for one minute, Ativan given.", "seizure"),
    ],
)
def test_classifier_finds_event_that_no_rule_matches(sentence, expected_event):
    assert not find_event_matches(sentence, sentence.lower())
    assert get_events(sentence) == [(sentence, expected_event)]


@pytest.mark.parametrize(
    "sentence",
    [
        "No tonic-clonic activity overnight.",
        "If tonic-clonic activity occurs, give Ativan.",
        "History of tonic-clonic episodes.",
        "Past medical history: tonic-clonic episodes.",
        "Her brother had a tonic-clonic episode.",
        "Estimated blood loss 200 cc.",
    ],
)
def test_denied_hypothetical_past_or_routine_sentence_is_no_event(sentence):
    assert get_events(sentence) == []


def test_predicted_event_does_not_hide_the_event_that_a_rule_finds():
    events = get_events("Drain dumped 900 cc of blood in an hour. Massive transfusion protocol activated.")
    assert [event for _, event in events] == ["bleeding", "bleeding"]


def test_every_training_label_is_known():
    labels = {label for _, label in training.read_labelled_sentences()}
    assert labels - set(EVENT_TYPES) == {CODE_STATUS_LABEL, ROUTINE_LABEL}


def test_training_writes_weights_that_separate_the_labels(tmp_path, monkeypatch):
    examples = [item for item in training.read_labelled_sentences() if item[1] in ("seizure", ROUTINE_LABEL)][:80]
    monkeypatch.setattr(training, "read_labelled_sentences", lambda: examples)
    metrics = training.train_classifier(["She walked home. She had a cardiac arrest."], tmp_path / "weights.json")
    classifier = SentenceClassifier(msgspec.json.decode((tmp_path / "weights.json").read_bytes(), type=Weights))
    assert metrics["background"] == 1
    assert classifier.classify_words(["generalized", "tonic", "clonic", "episode"]).label == "seizure"
    assert classifier.classify_words(["she", "walked", "home"]) is None
