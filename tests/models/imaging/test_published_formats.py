"""Compares each encoder with its publisher's code, on random weights in the publisher's format."""

import copy
import gzip
import os
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support import images
from tests.support.commands import run_cli, run_cli_json
from tocsin_models.common.config import ModelSources
from tocsin_models.common.errors import ModelInputError
from tocsin_models.imaging.client import ImageClient
from tocsin_models.imaging.embeddings import Prompts, compute_sigmoid
from tocsin_models.imaging.encoders.biovil import BiovilEncoder
from tocsin_models.imaging.encoders.registry import load_encoder
from tocsin_models.imaging.model import ImagingModel
from tocsin_models.imaging.preprocessing import build_display_image, build_model_input, prepare_image
from tocsin_models.serving.registry import load_model

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "no", "left", "pleural", "effusion", "fluid", "##s", "."]


def load_pixels():
    return np.array(build_display_image(images.load_chest_pixels()))


def embed_with_model(source, **prompts):
    client = ImageClient(load_model("film", ModelSources(imaging=str(source), precision="float32")))
    prompt_embeddings = client.embed_prompts(prompts)
    (embedded_image,) = client.embed_images(
        [prepare_image(load_pixels(), prompt_embeddings.space.geometry)], prompt_embeddings.space
    )
    return prompt_embeddings, embedded_image.embedding


@pytest.fixture(scope="module")
def biovil(tmp_path_factory):
    from health_multimodal.image.model.model import ImageModel
    from health_multimodal.text.model import CXRBertConfig, CXRBertModel

    directory = tmp_path_factory.mktemp("biovil")
    torch.manual_seed(0)
    image = ImageModel("resnet50_multi_image", 128)
    for name, module in image.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            # Scale down each residual branch, as in a trained network. Otherwise rounding errors are amplified.
            module.weight.data *= 0.2 if name.endswith("bn3") else 1
    with torch.no_grad():
        image(torch.tensor(np.array(Image.fromarray(load_pixels()).resize((160, 160)))).expand(1, 3, -1, -1) / 255)
    sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
    text = CXRBertModel(CXRBertConfig(vocab_size=len(WORDS), initializer_range=0.3, **sizes))
    torch.save(image.state_dict(), directory / "biovil_t_image_model_proj_size_128.pt")
    torch.save(text.state_dict(), directory / "pytorch_model.bin")
    text.config.save_pretrained(directory)
    (directory / "vocab.txt").write_text("\n".join(WORDS))
    return directory, image.eval(), text.eval()


@torch.no_grad()
def test_biovil_t_matches_hi_ml_multimodal(biovil, tmp_path):
    from health_multimodal.image import ImageInferenceEngine
    from health_multimodal.image.data.transforms import create_chest_xray_transform_for_inference
    from health_multimodal.text import TextInferenceEngine
    from health_multimodal.vlp import ImageTextInferenceEngine
    from transformers import BertTokenizer

    directory, image, text = biovil
    tokenizer = BertTokenizer.from_pretrained(directory)
    # transformers 5 removed batch_encode_plus, which hi-ml calls.
    tokenizer.batch_encode_plus = lambda batch_text_or_text_pairs, **options: tokenizer(
        batch_text_or_text_pairs, **options
    )
    reference = ImageTextInferenceEngine(
        ImageInferenceEngine(image, create_chest_xray_transform_for_inference(512, 448)),
        TextInferenceEngine(tokenizer, text),
    )
    path, phrase, wordings = tmp_path / "image.png", "Left pleural effusions.", ["effusion", "pleural fluid"]
    path.write_bytes(images.encode_png(load_pixels()))

    encoder = load_encoder(ModelSources(imaging=str(directory)))
    pooled, patches = encoder.embed_images(torch.tensor(build_model_input(load_pixels(), encoder.space.geometry))[None])
    expected_patches, _ = reference.image_inference_engine.get_projected_patch_embeddings(path)
    np.testing.assert_allclose(patches[0], expected_patches.flatten(0, 1), atol=1e-4)
    np.testing.assert_allclose(
        pooled[0], reference.image_inference_engine.get_projected_global_embedding(path), atol=1e-4
    )
    expected_texts = reference.text_inference_engine.get_embeddings_from_prompt([phrase, "no fluid"], normalize=False)
    np.testing.assert_allclose(encoder.embed_texts([phrase, "no fluid"]), expected_texts, atol=1e-4)

    prompt_embeddings, embedding = embed_with_model(
        directory, where=Prompts.from_phrases(phrase), what=Prompts.from_phrases(*wordings, absent=["no effusion"])
    )
    expected_map = reference.get_similarity_map_from_raw_data(path, phrase, interpolation="bilinear")
    assert np.nanstd(expected_map) > 0.003
    similarity_map = prompt_embeddings.compute_similarity_map(embedding, "where")
    np.testing.assert_allclose(similarity_map.render_array(*load_pixels().shape[::-1]), expected_map, atol=1e-3)
    present, absent = (reference.get_similarity_score_from_raw_data(path, texts) for texts in (wordings, "no effusion"))
    assert prompt_embeddings.compute_logits(embedding)["what"] == pytest.approx(present - absent, abs=1e-4)


def test_biovil_t_exported_to_onnx_gives_the_same_embeddings(biovil, backbones, tmp_path):
    run_cli("models", "pull", tmp_path, "--imaging", biovil[0], "--onnx")
    prompts = {"a": Prompts.from_phrases("left pleural effusions", absent=["no fluid."])}
    results = [embed_with_model(source, **prompts) for source in (tmp_path / "imaging", biovil[0])]
    (prompt_embeddings, embedding), (expected_prompts, expected_embedding) = results
    assert prompt_embeddings.space == expected_prompts.space
    np.testing.assert_allclose(prompt_embeddings.queries["a"][:2], expected_prompts.queries["a"][:2], atol=1e-4)
    np.testing.assert_allclose(embedding.vectors, expected_embedding.vectors, atol=5e-3)


@pytest.mark.parametrize("is_bundled", [True, False])
@torch.inference_mode()
def test_half_precision_gives_nearly_the_same_vectors(biovil, backbones, is_bundled):
    encoder = load_encoder(ModelSources() if is_bundled else ModelSources(imaging=str(biovil[0])))
    pixels = torch.tensor(
        np.stack([build_model_input(image, encoder.space.geometry) for image in (load_pixels(), load_pixels()[::-1])])
    )
    expected = encoder.embed_images(pixels).pooled
    encoder.enable_half_precision()
    error = (encoder.embed_images(pixels[:1]).pooled - expected[0]).norm()
    assert 0 < error < 0.25 * (expected[0] - expected[1]).norm()


def test_a_network_that_half_precision_would_change_stays_in_float32(biovil, tmp_path):
    shutil.copytree(biovil[0], tmp_path, dirs_exist_ok=True)
    sensitive_network = copy.deepcopy(biovil[1]).train()
    with torch.no_grad():
        for name, weight in sensitive_network.named_parameters():
            weight *= 5 if name.endswith("bn3.weight") else 1
        sensitive_network(torch.tensor(load_pixels()).expand(1, 3, -1, -1) / 255)
    torch.save(sensitive_network.state_dict(), tmp_path / "biovil_t_image_model_proj_size_128.pt")
    client = ImageClient(ImagingModel(ModelSources(imaging=str(tmp_path))))
    prompt_embeddings, expected = embed_with_model(tmp_path)
    (embedded_image,) = client.embed_images(
        [prepare_image(load_pixels(), prompt_embeddings.space.geometry)], prompt_embeddings.space
    )
    assert np.array_equal(embedded_image.embedding.vectors, expected.vectors)


def test_an_image_that_overflows_half_precision_is_embedded_in_float32(biovil, monkeypatch):
    def overflow_after_probe(encoder):
        scales = iter([1.0, torch.inf])
        encoder._image_network.register_forward_hook(lambda _, __, patches: patches * next(scales))

    monkeypatch.setattr("tocsin_models.imaging.model.has_native_half_precision", lambda: True)
    monkeypatch.setattr(BiovilEncoder, "enable_half_precision", overflow_after_probe)
    client = ImageClient(ImagingModel(ModelSources(imaging=str(biovil[0]))))
    prompt_embeddings, expected = embed_with_model(biovil[0])
    for _ in range(2):
        (embedded_image,) = client.embed_images(
            [prepare_image(load_pixels(), prompt_embeddings.space.geometry)], prompt_embeddings.space
        )
        assert np.array_equal(embedded_image.embedding.vectors, expected.vectors)


@pytest.mark.parametrize("scale", [1, -1, None])
def test_a_compiled_network_is_used_only_if_it_runs_and_keeps_its_outputs(biovil, monkeypatch, recwarn, scale):
    batch_sizes = []

    def compile_network(network, mode):
        def run_compiled(pixels, thumbnails):
            batch_sizes.append(len(pixels))
            pooled, *others = network(pixels[:1], thumbnails[:1])
            return pooled * scale, *others

        return run_compiled

    monkeypatch.setattr(torch, "compile", compile_network)
    monkeypatch.setattr("tocsin_models.imaging.model.GPU_BATCH_ROWS", 0)
    model = ImagingModel(ModelSources(imaging=str(biovil[0]), precision="float32"))
    model.compile_network()
    batch_sizes.clear()
    assert len(model(model.build_blank_images(1))["pooled"]) == 1
    assert batch_sizes == ([8] if scale == 1 else [])
    assert any("not compiled" in str(warning.message) for warning in recwarn) is (scale != 1)


def build_clip_tokenizer():
    """Build the tokenizer that transformers would load from the hub, from open_clip's copy of the vocabulary."""
    from open_clip.tokenizer import SimpleTokenizer, default_bpe
    from transformers import CLIPTokenizer

    special = {"<start_of_text>": "<|startoftext|>", "<end_of_text>": "<|endoftext|>"}
    vocabulary = {special.get(token, token): token_id for token, token_id in SimpleTokenizer().encoder.items()}
    with gzip.open(default_bpe(), "rt", encoding="utf-8") as file:
        merges = [tuple(line.split()) for line in file.read().split("\n")[1 : len(vocabulary) - 513]]
    return CLIPTokenizer(vocab=vocabulary, merges=merges)


@torch.no_grad()
def test_a_chexzero_checkpoint_matches_open_clips_vit_b_32(tmp_path):
    import open_clip

    torch.manual_seed(0)
    reference = open_clip.create_model("ViT-B-32-quickgelu").eval()
    torch.save(reference.state_dict(), tmp_path / "best.pt")
    build_clip_tokenizer().save_pretrained(tmp_path)
    prompt_embeddings, embedding = embed_with_model(tmp_path / "best.pt", it=Prompts.from_phrases("pleural effusion"))
    (tmp_path / "best.pt").unlink()

    image, padded = Image.fromarray(load_pixels()), Image.new("L", (320, 320))
    resized = image.resize([int(edge * 320 / max(image.size)) for edge in image.size], Image.Resampling.LANCZOS)
    padded.paste(resized, [(320 - edge) // 2 for edge in resized.size])
    normalized = (torch.tensor(np.array(padded)).expand(1, 3, -1, -1) - 101.48761) / 83.43944
    image_vector = reference.encode_image(
        torch.nn.functional.interpolate(normalized, 224, mode="bicubic"), normalize=True
    )[0]
    texts = reference.encode_text(open_clip.tokenize(["pleural effusion", "no pleural effusion"]), normalize=True)
    np.testing.assert_allclose(embedding.vectors[0], image_vector, atol=1e-4)
    np.testing.assert_allclose(prompt_embeddings.queries["it"][:2], texts, atol=1e-4)
    assert compute_sigmoid(prompt_embeddings.compute_logits(embedding)["it"]) == pytest.approx(
        float((texts @ image_vector).softmax(0)[0]), abs=1e-4
    )
    assert prompt_embeddings.compute_similarity_map(embedding, "it").grid.shape == (7, 7)


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
@torch.no_grad()
def test_clip_and_siglip_match_transformers(kind, tmp_path):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
    config = getattr(transformers, f"{kind}Config")(
        text_config={**sizes, "vocab_size": 49408}, vision_config={**sizes, "image_size": 64, "patch_size": 16}
    )
    reference, tokenizer = getattr(transformers, f"{kind}Model")(config).eval(), build_clip_tokenizer()
    size = {"size": {"shortest_edge": 64}, "crop_size": 64} if kind == "CLIP" else {"size": {"height": 64, "width": 64}}
    processor = getattr(transformers, f"{kind}ImageProcessorPil")(**size)
    for component in (reference, tokenizer, processor):
        component.save_pretrained(tmp_path)
    prompt_embeddings, embedding = embed_with_model(tmp_path, it=Prompts.from_phrases("effusion"))

    length = config.text_config.max_position_embeddings
    ids = tokenizer(["effusion", "no effusion"], padding="max_length", max_length=length, return_tensors="pt").input_ids
    pixels = processor(Image.fromarray(load_pixels()).convert("RGB"), return_tensors="pt").pixel_values
    present, absent = reference(input_ids=ids, pixel_values=pixels).logits_per_image[0]
    assert prompt_embeddings.compute_logits(embedding)["it"] == pytest.approx(float(present - absent), abs=2e-3)
    assert prompt_embeddings.compute_similarity_map(embedding, "it").grid.shape == (4, 4)


def test_a_pickle_is_never_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"visual.proj": Payload()}, tmp_path / "best.pt")
    with pytest.raises(ModelInputError, match="no pickled code"):
        load_encoder(ModelSources(imaging=str(tmp_path / "best.pt")))
    assert not (tmp_path / "ran").exists()


def test_a_pulled_directory_scores_the_same_offline_and_contains_no_pickle(biovil, backbones, tmp_path):
    run_cli("models", "pull", tmp_path / "models", "--imaging", biovil[0])
    assert {path.suffix for path in (tmp_path / "models").rglob("*.*")} == {".safetensors", ".json", ".txt", ".toml"}
    (tmp_path / "site.toml").write_text('include = ["models/models.toml"]')
    (tmp_path / "image.png").write_bytes(images.encode_png(load_pixels()))
    offline_environment = {
        "HF_HUB_OFFLINE": "1",
        "TOCSIN_MODELS__PRECISION": "float32",
        "HF_HUB_CACHE": str(tmp_path / "empty"),
        "TOCSIN_CONFIG": str(tmp_path / "site.toml"),
    }
    (row,) = run_cli_json("score", tmp_path / "image.png", "--finding", "effusion", env=offline_environment)
    prompt_embeddings, embedding = embed_with_model(biovil[0], it=Prompts.from_phrases("effusion"))
    assert row["model_version"] == prompt_embeddings.space.version
    assert row["findings"]["effusion"] == pytest.approx(
        compute_sigmoid(prompt_embeddings.compute_logits(embedding)["it"]), abs=1e-5
    )
