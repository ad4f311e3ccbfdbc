import copy

import pytest

from tocsin_models.common.backbones import TextBackbone
from tocsin_models.common.config import ModelSources
from tocsin_models.common.errors import ModelInputError
from tocsin_models.complications import training
from tocsin_models.complications.classifier import PassageClassifier
from tocsin_models.complications.dataset import CORPUS_DIRECTORY, LabelledSentence, read_sentences
from tocsin_models.complications.evaluation import compare_methods, evaluate_conditions, predict_sentences
from tocsin_schemas.mentions import ConditionQuery

CONDITIONS = {"stroke": ConditionQuery()}


def test_training_learns_a_sites_labels_for_one_backbone(notes_model, tmp_path, monkeypatch):
    for name, table in {
        "templates": "assertion\ttext\nnegated\tNo {} or {o}.",
        "terms": "condition\tterm\nileus\tileus\nfever\tfever",
        "contexts": "position\ttext\nbefore\tToday\nafter\tas above",
    }.items():
        (tmp_path / f"{name}.tsv").write_text(table)
    monkeypatch.setattr(training, "CORPUS_DIRECTORY", tmp_path)
    sentences = [
        LabelledSentence("stroke", "not_significant", "Acute stroke."),
        LabelledSentence("stroke", "present", "NIHSS was done."),
    ]
    path, text_tower, model = tmp_path / "site.safetensors", ModelSources().text_tower, copy.copy(notes_model)
    assert predict_sentences(model, CONDITIONS, sentences) == [True, False]
    assert training.train_classifier(sentences, text_tower, path, epoch_count=20, seed=0)["sentences"] == 2
    model.classifier = PassageClassifier.from_file(path, backbone := TextBackbone(text_tower))
    assert predict_sentences(model, CONDITIONS, sentences) == [False, True]
    backbone.digest = "another"
    assert PassageClassifier.from_file(path, backbone) is None


def test_evaluation_counts_misses_and_false_alerts(notes_model, tmp_path):
    table = tmp_path / "sentences.csv"
    table.write_text("Condition,Expected,Text\nStroke,1,Acute stroke.\nstroke,1,Slept well.\nstroke,0,No stroke.\n")
    sentences = read_sentences(table)
    row, total_row = evaluate_conditions(sentences, notes_model, CONDITIONS, None)
    assert (row["condition"], row["stated"], row["recall"], row["false_alerts"]) == ("stroke", 2, 0.5, 0)
    assert total_row["false_alerts_interval"] == [0, pytest.approx(0.79, abs=0.01)]
    assert [row["recall"] for row in compare_methods(sentences, notes_model, CONDITIONS, ())] == [0.5] * 3


@pytest.mark.parametrize(
    ("table", "expected_message"),
    [
        ("condition,assertion,text\nstroke,maybe,CVA.\n", "must be one of"),
        ("condition,expected,text\n,1,CVA.\n", "empty"),
    ],
)
def test_an_invalid_row_is_named(tmp_path, table, expected_message):
    (tmp_path / "sentences.csv").write_text(table)
    with pytest.raises(ModelInputError, match=f"sentence 1: .*{expected_message}"):
        read_sentences(tmp_path / "sentences.csv")


def test_no_test_sentence_or_unseen_condition_is_in_the_training_data():
    train, dev, test, unseen = (
        read_sentences(CORPUS_DIRECTORY / f"{name}.tsv") for name in ("train", "dev", "test", "test_unseen_conditions")
    )
    assert {row.text for row in train + dev}.isdisjoint(row.text for row in test)
    training_text = "".join((CORPUS_DIRECTORY / f"{name}.tsv").read_text() for name in ("train", "terms", "templates"))
    assert not [row.condition for row in unseen if row.condition in training_text.lower()]
