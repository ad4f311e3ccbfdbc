import tomllib
from itertools import filterfalse
from pathlib import Path

import pytest

from tests.support.paths import RELEASED_IMAGE_MODEL
from tocsin_models.common.config import ModelSources
from tocsin_models.imaging.client import ImageClient
from tocsin_models.imaging.dataset import TableImage
from tocsin_models.imaging.embeddings import Prompts
from tocsin_models.imaging.evaluation.sample import load_paraphrases
from tocsin_models.imaging.language.captions import get_known_labels
from tocsin_models.imaging.language.vocabulary import PhraseMatcher
from tocsin_models.imaging.model import ImagingModel
from tocsin_models.imaging.training.examples import build_examples, select_vocabulary

PHRASES = tomllib.loads((Path(__file__).parent / "phrases.toml").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def released_client(backbones):
    return ImageClient(ImagingModel(ModelSources(imaging=str(RELEASED_IMAGE_MODEL), precision="float32")))


@pytest.fixture(scope="module")
def caption_matcher():
    images = [TableImage(b"", frozenset([label])) for label in get_known_labels()] * 5
    return PhraseMatcher(select_vocabulary(build_examples(images, (), 0)))


def split_phrases(text):
    return [" ".join(phrase.split()) for phrase in text.split(";")]


def find_refusals(client, *phrases):
    return client.embed_prompts({phrase: Prompts.from_phrases(phrase) for phrase in phrases}).refusals


@pytest.mark.parametrize(("split", "max_refused", "max_scored"), [("development", 0, 0), ("held_out", 14, 1)])
def test_wordings_of_known_findings_are_scored_and_other_phrases_are_refused(
    caption_matcher, split, max_refused, max_scored
):
    known, unknown = (split_phrases(PHRASES[split][kind]) for kind in ("known", "unknown"))
    wrongly_refused = list(filter(caption_matcher.get_refusal_reason, known))
    wrongly_scored = list(filterfalse(caption_matcher.get_refusal_reason, unknown))
    print(f"{split}: of {len(known)}, refused {wrongly_refused}; of {len(unknown)}, scored {wrongly_scored}")
    assert len(wrongly_refused) <= max_refused and len(wrongly_scored) <= max_scored


def test_released_weights_know_the_findings_of_their_training(released_client):
    known = (*get_known_labels(), "lung opacity", "big heart", "heart failure")
    unknown = ("subcutaneous emphysema", "granuloma", "catheter", "pneumoperitoneum")
    assert tuple(find_refusals(released_client, *known, *unknown)) == unknown


def test_the_paraphrases_of_the_evaluation_are_scored(caption_matcher):
    phrases = [phrase for split in ("val", "test") for group in load_paraphrases(split).values() for phrase in group]
    assert list(filter(caption_matcher.get_refusal_reason, phrases)) == []


def test_a_refusal_suggests_the_spelling_and_the_nearest_findings(released_client):
    refusals = find_refusals(released_client, "left pnuemothorax", "rigth effusion", "pericardial effusion")
    assert 'did you mean "left pneumothorax"?' in refusals["left pnuemothorax"].reason
    assert 'did you mean "right effusion"?' in refusals["rigth effusion"].reason
    assert refusals["pericardial effusion"].reason == 'the model was not trained on "pericardial"'
    assert refusals["pericardial effusion"].nearest[0] == "effusion"


@pytest.mark.parametrize(
    "phrase",
    split_phrases(
        """No effusion; not effusion; without any effusion; negative for effusion; no evidence for effusion;
        w/o effusion; effusion is absent; effusion not seen; Effusion: none; effusion has resolved; effusion ruled out;
        effusion-free; free of effusion; there is no longer an effusion; effusion is no longer present"""
    ),
)
def test_a_negated_phrase_inverts_the_prompts_of_its_finding(phrase):
    assert Prompts.from_phrases(phrase) == (("effusion",), ("no effusion",), True)


def test_a_negation_inside_a_phrase_is_inverted_or_refused(released_client):
    assert Prompts.from_phrases("heart is not enlarged") == (("heart is enlarged",), ("no heart is enlarged",), True)
    phrases = ("effusion without edema", "effusion is not excluded", "no change in effusion", "no rib fracture")
    assert tuple(find_refusals(released_client, *phrases)) == phrases


def test_a_finding_is_scored_by_those_of_its_prompts_that_are_known(released_client):
    prompts = {"both": Prompts.from_phrases("deep sulcus", "pneumothorax"), "one": Prompts.from_phrases("pneumothorax")}
    result = released_client.embed_prompts(prompts)
    assert [refusal.phrase for refusal in result.ignored_prompts["both"]] == ["deep sulcus"]
    assert [vector.tolist() for vector in result.queries["both"][:2]] == [
        vector.tolist() for vector in result.queries["one"][:2]
    ]


def test_reports_teach_the_phrases_that_they_affirm_often_and_rare_words_are_not_stored():
    reports = [
        *["Mild dextroscoliosis of the spine. No pneumoperitoneum. The aorta is tortuous."] * 6,
        *["Thoracic scoliosis. No rib fracture. Tortuosity of the aorta."] * 10,
        *["Atherosclerotic calcifications of the aorta. Central venous catheter tip in the SVC."] * 10,
        "Catheter discussed with Zzyzx. Pericardial effusion.",
    ]
    vocabulary = select_vocabulary(build_examples([TableImage(b"", None, report) for report in reports], (), 0))
    get_reason = PhraseMatcher(vocabulary).get_refusal_reason
    assert not any(map(get_reason, ("scoliosis", "tortuous aorta", "aortic calcification", "left catheter")))
    assert all(map(get_reason, ("pneumoperitoneum", "rib fracture", "pericardial effusion", "aorta", "large aorta")))
    assert "zzyzx" not in repr(vocabulary)
