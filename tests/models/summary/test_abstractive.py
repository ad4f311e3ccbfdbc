import random

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import T5Config, T5ForConditionalGeneration

from tocsin_models.common.config import ModelSources
from tocsin_models.common.errors import ModelInputError
from tocsin_models.summary.abstractive import training
from tocsin_models.summary.abstractive.generator import filter_supported_sentences
from tocsin_models.summary.dataset import SummaryPair
from tocsin_models.summary.model import SummaryModel
from tocsin_models.summary.passages import split_passages
from tocsin_schemas.records import Note, SummaryRequest

SOURCE = """A 54-year-old man had chest pain and no fever. He was given heparin 5000 units and aspirin 300 mg.
Troponin was <0.01. His father had a stroke. The left lung was clear."""


@pytest.mark.parametrize(
    ("sentence", "is_supported"),
    [
        ("We report a 54-year-old man with chest pain.", True),
        ("A man with chest pain was given aspirin 300 mg.", True),
        ("He had no fever.", True),
        ("A 45-year-old man had chest pain.", False),
        ("He was given heparin 300 mg.", False),
        ("He was given aspirin 300 units.", False),
        ("He was given warfarin.", False),
        ("Troponin was 0.01.", False),
        ("He had fever.", False),
        ("He had no chest pain.", False),
        ("He had a stroke.", False),
        ("The right lung was clear.", False),
    ],
)
def test_unsupported_sentence_is_dropped(sentence, is_supported):
    lines, dropped_count = filter_supported_sentences(sentence, split_passages([Note(name="", text=SOURCE)])[0], 100)
    assert (len(lines), dropped_count) == (is_supported, not is_supported) and all(line.citations for line in lines)


@pytest.mark.parametrize(
    ("sentence", "is_supported"),
    [("Continue heparin.", False), ("Heparin.", False), ("Aspirin stopped.", False), ("Heparin stopped.", True)],
)
def test_sentence_that_changes_the_state_of_a_drug_is_dropped(sentence, is_supported):
    passages = split_passages([Note(name="", text="Heparin stopped. Continue aspirin.")])[0]
    lines, _ = filter_supported_sentences(sentence, passages, 100)
    assert [line.day for line in lines] == ["note 1 of 1"] * is_supported


def test_pointer_learns_to_copy_with_a_random_backbone(tmp_path):
    words = [
        "Fever",
        "Cough",
        "Rash",
        "Pain",
        "began",
        "worsened",
        "eased",
        "returned",
        "early",
        "late",
        "twice",
        "slowly",
        "today",
        "nightly",
        "overnight",
        "again",
    ]
    vocabulary = {word: index for index, word in enumerate(["<pad>", "</s>", "<unk>", ".", *words])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["<pad>", "</s>"])
    torch.manual_seed(0)
    config = T5Config(vocab_size=len(vocabulary), d_model=32, d_kv=8, d_ff=32, num_layers=1, num_heads=2)
    T5ForConditionalGeneration(config).save_pretrained(tmp_path)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    rng = random.Random(0)
    texts = [" ".join(rng.choice(words[start : start + 4]) for start in range(0, 16, 4)) + "." for _ in range(160)]
    sources = ModelSources(summary_tower=str(tmp_path), abstractive_weights=tmp_path / "pointer.safetensors")
    model, options = SummaryModel(sources), training.Options(epochs=30)
    metrics = training.train_pointer(
        [SummaryPair(text, text) for text in texts],
        model.salience,
        str(tmp_path),
        tmp_path,
        sources.abstractive_weights,
        options,
    )
    assert metrics["held_out_loss"] < metrics["tower_alone"] / 5

    request = SummaryRequest(notes=[Note(name="note", text="Rash eased late again.")], is_abstractive=True)
    (line,) = model.summarize(request).lines
    assert (line.text, line.kind, line.citations[0].file) == ("Rash eased late again .", "generated", "note")
    notes = [Note(name=name, text=text) for name, text in (("0", "Fever began early. VF arrest."), ("1", "Afebrile."))]
    summary = model.summarize(SummaryRequest(notes=notes, is_abstractive=True))
    assert summary.lines[0].event == "arrest" and "Fever" not in summary.text
    with pytest.raises(ModelInputError, match="tocsin train summary"):
        SummaryModel(ModelSources()).summarize(request)
