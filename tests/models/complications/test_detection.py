import copy

import pytest

from tocsin_models.complications.classifier import PassageClassifier
from tocsin_models.complications.decision import MAX_TOKENS_PER_NOTE
from tocsin_models.notes.assertion import AFFIRMED
from tocsin_models.notes.lexicon import load_lexicon
from tocsin_schemas.mentions import ConditionQuery

CONDITIONS = {name: ConditionQuery() for name in load_lexicon()}


def find_conditions(model, text, conditions=CONDITIONS):
    return {mention.condition for mention in model.find_mentions(text, conditions) if mention.assertion in AFFIRMED}


@pytest.mark.parametrize(
    ("text", "expected_conditions"),
    [
        ("VT arrest at 0115, one shock.", {"cardiac_arrest"}),
        ("CTA with a large saddle PE.", {"pulmonary_embolism"}),
        ("Acute right MCA infarct.", {"stroke"}),
        ("Lateral STEMI, going to the cath lab.", {"myocardial_infarction"}),
        ("New type B aortic dissection.", {"aortic_dissection"}),
        ("There is free air below the left hemidiaphragm.", {"pneumoperitoneum"}),
        ("The feeding tube ends in the left main bronchus.", {"malpositioned_tube"}),
        ("Arrest was obtained with cold cardioplegia.", set()),
        ("We explained the risks of stroke, MI, bleeding and death.", set()),
        ("Bleeding points were coagulated.", set()),
        ("Pneumoperitoneum was created with a Veress needle.", set()),
        ("PE: alert, lungs clear.", set()),
        ("CTA neg for dissection.", set()),
        ("Shock is cardiogenic rather than septic.", set()),
        ("Discussed pneumothorax and infection; he agrees to proceed.", set()),
    ],
)
def test_only_a_current_significant_condition_is_affirmed(notes_model, text, expected_conditions):
    assert find_conditions(notes_model, text) == expected_conditions


@pytest.mark.parametrize(
    ("text", "expected_conditions"),
    [
        ("CTA CHEST PULMONARY EMBOLISM\n\nIMPRESSION: No pulmonary embolism.", set()),
        ("INDICATION: Stroke.\nFINDINGS: Normal brain.", set()),
        ("INDICATION: Stroke.\nIMPRESSION: Acute left MCA infarct.", {"stroke"}),
        ("PREOPERATIVE DIAGNOSIS: Cardiac tamponade.\nFINDINGS: Dense adhesions.", {"tamponade"}),
        ("FINDINGS: Possible left pneumothorax.\nIMPRESSION: No pneumothorax.", set()),
        ("FINDINGS: Possible left pneumothorax.\nIMPRESSION: No right pneumothorax.", {"pneumothorax"}),
        ("FINDINGS: Large left pneumothorax.\nIMPRESSION: No pneumothorax.", {"pneumothorax"}),
        ("IMPRESSION: Left pneumothorax.\nADDENDUM: There is no pneumothorax.", set()),
        ("IMPRESSION: Left pneumothorax.\nADDENDUM: Monitor for pneumothorax.", {"pneumothorax"}),
        ("IMPRESSION: No pneumothorax.\nADDENDUM: Small left pneumothorax.", {"pneumothorax"}),
        ("IMPRESSION: Acute left MCA infarct.\nADDENDUM: No intracranial hemorrhage.", {"stroke"}),
    ],
)
def test_an_impression_overrides_the_request_and_an_addendum_the_text(notes_model, text, expected_conditions):
    assert find_conditions(notes_model, text) == expected_conditions


def test_a_named_condition_matches_a_paraphrase_only_above_its_threshold(notes_model):
    text = "CT shows obstruction of bowel. No ileus."
    for threshold, expected_conditions in ((0.9, {"bowel_obstruction"}), (1, set())):
        conditions = {"bowel_obstruction": ConditionQuery(threshold=threshold), "ileus": ConditionQuery()}
        assert find_conditions(notes_model, text, conditions) == expected_conditions


def test_a_long_note_has_a_token_budget_and_loses_no_condition(notes_model, monkeypatch):
    token_counts, compute_probabilities = [], PassageClassifier.compute_probabilities

    def record_passages(classifier, passages):
        token_counts.extend(len(passage.token_ids) for passage in passages)
        return compute_probabilities(classifier, passages)

    monkeypatch.setattr(PassageClassifier, "compute_probabilities", record_passages)
    text = " ".join(f"Film {number} shows a pneumothorax." for number in range(200))
    assert find_conditions(notes_model, f"{text} Now in septic shock.") == {"pneumothorax", "septic_shock"}
    assert 0 < sum(token_counts) <= MAX_TOKENS_PER_NOTE


def test_the_rules_decide_alone_without_a_classifier(notes_model):
    model = copy.copy(notes_model)
    model.classifier = None
    assert find_conditions(model, "Large UGIB. Troponin sent. No PTX.") == {"bleeding"}


@pytest.mark.parametrize(
    ("history", "assessment", "expected_conditions"),
    [
        ("He had surgery three years ago. It was complicated by pulmonary embolism.", "Gout.", set()),
        ("He had surgery three years ago. Today CT shows pulmonary embolism.", "Gout.", {"pulmonary_embolism"}),
        ("She has a left hemiparesis.", "Glioma on brain MRI.", set()),
        ("She reports bleeding from a mole.", "Benign nevus.", set()),
        ("She is bleeding from the wound.", "Transfusing two units.", {"bleeding"}),
    ],
)
def test_the_rest_of_a_long_note_qualifies_a_mention(notes_model, history, assessment, expected_conditions):
    text = f"HPI: {history}\nEXAM: {'Looks well. ' * 10}\nASSESSMENT: {assessment}"
    assert find_conditions(notes_model, text) == expected_conditions
