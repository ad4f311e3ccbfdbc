import torch
from transformers import BertConfig, BertModel

from tocsin_models.common.hub import load_pretrained


def test_loading_a_float16_checkpoint_keeps_the_default_dtype_of_other_threads(tmp_path):
    default_dtypes = []

    class RecordingModel(BertModel):
        def __init__(self, config):
            default_dtypes.append(torch.get_default_dtype())
            super().__init__(config)

    config = BertConfig(vocab_size=8, hidden_size=4, num_hidden_layers=1, num_attention_heads=1, intermediate_size=4)
    BertModel(config).half().save_pretrained(tmp_path)
    assert load_pretrained(RecordingModel, str(tmp_path)).dtype == torch.float32
    assert default_dtypes == [torch.float32]
