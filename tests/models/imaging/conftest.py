import pytest
import torch
from tokenizers import BertWordPieceTokenizer
from transformers import BertConfig, BertModel, Dinov2Config, Dinov2Model

from tocsin_models.sources import ModelSources

WORDS = "no there is a the left right mass lung in seen small tube present clear are lungs hydro ##thorax ."


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("towers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    Dinov2Model(Dinov2Config(image_size=252, patch_size=42, **sizes)).save_pretrained(folder / "image")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS.split()]
    BertModel(BertConfig(vocab_size=len(words), intermediate_size=64, **sizes)).save_pretrained(folder / "text")
    BertWordPieceTokenizer({word: number for number, word in enumerate(words)}).save(
        str(folder / "text/tokenizer.json")
    )
    return ModelSources(image_tower=str(folder / "image"), text_tower=str(folder / "text"))
