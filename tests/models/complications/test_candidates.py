import pytest

from tocsin.domain.policy.defaults import DEFAULTS
from tocsin_models.complications.candidates import CandidateFinder
from tocsin_models.complications.course import classify_course
from tocsin_models.complications.spelling import SpellingCorrector
from tocsin_models.notes.lexicon import load_lexicon
from tocsin_models.notes.sentences import Sentence
from tocsin_schemas.mentions import ConditionQuery


def find_terms(text, condition, prompts=()):
    candidates = CandidateFinder({condition: ConditionQuery(prompts=prompts)}).find_candidates([Sentence(text, "")])
    return [candidate.sentence.text[start:end] for candidate in candidates for start, end in candidate.term_spans]


def test_every_default_complication_has_wordings():
    assert load_lexicon().keys() == DEFAULTS["complications"].keys()


@pytest.mark.parametrize(
    ("text", "condition", "expected_terms"),
    [
        ("Large R ptx.", "pneumothorax", ["ptx"]),
        ("İİ Left pnemothorax.", "pneumothorax", ["pneumothorax"]),
        ("Has a PE.", "pulmonary_embolism", ["PE"]),
        ("Walks 2 mi daily.", "myocardial_infarction", []),
        ("Clot within the left pulmonary artery.", "pulmonary_embolism", ["Clot within the left pulmonary artery"]),
        ("Effusion without RV collapse.", "tamponade", []),
        ("Mass in the right hemithorax.", "bleeding", []),
        ("Late systole.", "cardiac_arrest", []),
    ],
)
def test_the_lexicon_finds_abbreviations_misspellings_and_descriptions(text, condition, expected_terms):
    assert find_terms(text, condition) == expected_terms


@pytest.mark.parametrize(
    ("text", "expected_terms"),
    [
        ("Transfusion-related lung injury.", ["Transfusion-related lung injury"]),
        ("Likely TRLI.", ["TRLI"]),
        ("Transfusoin related lung injury.", ["transfusion related lung injury"]),
        ("A trli.", []),
    ],
)
def test_a_name_matches_its_variants_and_initials(text, expected_terms):
    assert find_terms(text, "transfusion_related_lung_injury") == expected_terms


def test_a_name_matches_in_another_order_and_inflection():
    assert find_terms("The ureter was injured.", "ureteral_injury") == ["ureter was injured"]
    assert find_terms("The ureter was not injured.", "ureteral_injury") == []


@pytest.mark.parametrize("prompt", ["c. diff", "(+)", "a[b", "红肿"])
def test_a_prompt_is_text_and_not_a_pattern(prompt):
    assert find_terms(f"Has {prompt} today.", "local", [prompt]) == [prompt]
    assert find_terms("Has nothing today.", "local", [prompt]) == []


def test_prompts_add_to_the_bundled_wordings():
    assert find_terms("Chest wet, then a GI bleed.", "bleeding", ["chest wet"]) == ["Chest wet", "GI bleed"]


@pytest.mark.parametrize("word", ["hypokalemia", "extubation", "strike", "blending"])
def test_another_word_is_not_corrected(word):
    assert SpellingCorrector(["hyperkalemia", "intubation", "stroke", "bleeding"]).correct_text(word) == word


@pytest.mark.parametrize(
    ("text", "expected_course"),
    [
        ("Known left pneumothorax.", "known"),
        ("The pneumothorax is smaller.", "known"),
        ("Recurrent right pneumothorax.", "worse"),
        ("Pneumothorax has increased in size.", "worse"),
        ("The pneumothorax is again seen.", None),
        ("s/p drain removal, large pneumothorax.", None),
        ("s/p biopsy with pneumothorax.", None),
        ("Stable left pneumothorax and a right pneumothorax.", None),
    ],
)
def test_only_a_cue_beside_the_term_sets_the_course(text, expected_course):
    (candidate,) = CandidateFinder({"pneumothorax": ConditionQuery()}).find_candidates([Sentence(text, "")])
    assert classify_course(candidate) == expected_course
