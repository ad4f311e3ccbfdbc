import json

import numpy as np
import pytest

from tocsin.domain.patients.abnormal_labs import LIMITS
from tocsin_models.diagnosis.bundle import read_presentations
from tocsin_models.diagnosis.catalogue import Catalogue, read_bundled_diseases
from tocsin_models.diagnosis.evaluation.cases import PAPER_KEPT, PAPER_REMOVED, Case, CaseScorer
from tocsin_models.diagnosis.index import LiteratureIndex
from tocsin_models.diagnosis.mining import Publication, mine_publications
from tocsin_models.diagnosis.model import build_differential
from tocsin_models.diagnosis.query import extract_age_years, extract_episodes
from tocsin_models.diagnosis.ranking import rank_diseases
from tocsin_schemas.records import DiagnosisRequest, Note


@pytest.fixture(scope="module")
def search_data():
    return LiteratureIndex.from_directory(None).load_search_data()


@pytest.fixture
def diagnose(search_data):
    def diagnose_texts(*texts, top=10):
        notes = [Note(name=str(index), text=text) for index, text in enumerate(texts)]
        return build_differential(DiagnosisRequest(notes=notes, top=top), search_data)

    return diagnose_texts


def find_rank(differential, name):
    return next(rank for rank, diagnosis in enumerate(differential.diagnoses, 1) if name in diagnosis.name)


@pytest.mark.parametrize(
    ("text", "expected_findings"),
    [
        ("Seizures and weakness of the muscles.", {"Seizure", "Muscle weakness"}),
        ("She is anaemic, with OEDEMA.", {"Anemia", "Edema"}),
        ("No seizures or ataxia, but marked ptosis.", {"Ptosis"}),
        ("His mother has seizures. He has ptosis.", {"Ptosis"}),
        ("Her brother was diagnosed with ataxia.\n\nPtosis.", {"Ptosis"}),
        ("FAMILY HISTORY:\nAtaxia.\nSeizures.\n\nEXAM: Ptosis.", {"Ptosis"}),
        ("Monitor for seizures. History of ptosis.", {"Ptosis"}),
        ("No history of seizures. Ataxia was ruled out. Ptosis.", {"Ptosis"}),
        ("INDICATION: Ptosis.", {"Ptosis"}),
        ("ALLERGIES: heparin (thrombocytopenia).\n\nEXAM: Ptosis.", {"Ptosis"}),
        ("Absent speech and ptosis.", {"Absent speech", "Ptosis"}),
        ("HP:0001250, HP:0001275 and no HP:0001251", {"Seizure"}),
        ("The renal artery and hepatic vein; low PT. Ptosis.", {"Ptosis"}),
    ],
)
def test_query_contains_only_affirmed_findings_of_the_patient(diagnose, text, expected_findings):
    assert set(diagnose(text).findings.values()) == expected_findings


@pytest.mark.parametrize("denial", ["No heparin.", "Denies heparin use.", "Dialysis without heparin."])
def test_denied_word_is_not_evidence(diagnose, denial):
    evidence = [
        support for row in diagnose(f"Thrombocytopenia. {denial}", top=50).diagnoses for support in row.evidence
    ]
    assert "heparin" not in str([support.text for support in evidence if support.kind == "words"])


def test_typical_case_ranks_in_top_3_with_evidence(diagnose):
    differential = diagnose(
        "A tall 19-year-old man with arachnodactyly, ectopia lentis and aortic root aneurysm. No seizures."
    )
    marfan = differential.diagnoses[find_rank(differential, "Marfan") - 1]
    assert find_rank(differential, "Marfan") <= 3 and marfan.id == "ORPHA:558"
    assert ("ORPHA:284963", ["OMIM:154700"]) in [(row.id, row.xrefs) for row in differential.diagnoses]
    assert {"Ectopia lentis", "Arachnodactyly"} <= {
        support.text for support in marfan.evidence if support.kind == "finding"
    }
    assert "seizure" not in str(marfan.evidence).lower() and marfan.evidence[-1].kind == "source"


def test_episode_fusion_ranks_the_common_cause_first(diagnose):
    episodes = (
        "Jaundice and hepatomegaly.",
        "Dysarthria and ataxia.",
        "Hemolytic anemia.",
        "Depression and arthralgia.",
    )
    assert min(find_rank(diagnose(episode, top=500), "Wilson disease") for episode in episodes) > 1
    assert find_rank(diagnose(*episodes), "Wilson disease") == 1


@pytest.mark.parametrize(
    ("disease", "text", "additions"),
    [
        (
            "Lead poisoning",
            "Abdominal pain, constipation and anemia.",
            ["Basophilic stippling.", "Wrist drop.", "Fatigue.", "He works in a battery factory.", "Headache."],
        ),
        ("Wilson disease", "A 20-year-old with jaundice.", ["Tremor.", "Low ceruloplasmin.", "Hepatomegaly."]),
        ("Fabry disease", "Proteinuria.", ["Hypohidrosis.", "Burning pain in the feet.", "Angiokeratoma."]),
        ("Brucellosis", "Fever and back pain.", ["Night sweats.", "He drinks unpasteurized milk.", "Arthralgia."]),
        ("Classic heparin-induced", "Thrombocytopenia.", ["Deep venous thrombosis.", "Day 7 of enoxaparin."]),
    ],
)
def test_supporting_finding_or_exposure_does_not_lower_the_rank(diagnose, disease, text, additions):
    ranks = [
        find_rank(diagnose(" ".join([text, *additions[:count]]), top=200), disease)
        for count in range(len(additions) + 1)
    ]
    assert ranks == sorted(ranks, reverse=True) and ranks[-1] <= 2


def test_score_difference_from_a_finding_does_not_depend_on_the_other_findings(search_data):
    def compute_log_odds(text):
        log_probabilities = np.log(
            rank_diseases(extract_episodes([Note(name="", text=text)], search_data), 40, search_data)
        )
        return log_probabilities - log_probabilities[0]

    short_change, long_change = (
        compute_log_odds(f"{text} Wrist drop.") - compute_log_odds(text)
        for text in ("Anemia.", "He came in from the factory with vomiting, anemia and a rash.")
    )
    assert short_change.std() > 0.1 and short_change == pytest.approx(long_change, abs=1e-3)


@pytest.mark.parametrize(
    ("note", "denial"),
    [
        ({"text": "Tall stature and myopia."}, {"text": "Tall stature and myopia. No arachnodactyly."}),
        ({"observed": ["HP:0000098", "HP:0000545"]}, {"excluded": ["HP:0001166"]}),
    ],
    ids=["prose", "coded"],
)
def test_denied_usual_finding_lowers_the_score_and_is_listed(search_data, note, denial):
    before, after = (
        next(row for row in differential.diagnoses if row.id == "ORPHA:558")
        for fields in (note, note | denial)
        for differential in [
            build_differential(DiagnosisRequest(notes=[Note(name="", **fields)], top=200), search_data)
        ]
    )
    assert after.score < before.score and [support.text for support in after.against] == ["Arachnodactyly"]


def test_text_of_only_hpo_ids_is_ranked_as_a_phenopacket(diagnose, search_data):
    term_ids = ["HP:0001166", "HP:0001083"]
    coded = build_differential(DiagnosisRequest(notes=[Note(name="0", observed=term_ids)]), search_data)
    assert diagnose(", ".join(term_ids)) == coded


def test_model_written_presentation_is_labelled_in_the_evidence(diagnose):
    sources = {
        support.id: support.text
        for support in diagnose("Anemia with basophilic stippling, wrist drop.").diagnoses[0].evidence
    }
    assert "model-written" in sources["tocsin:presentations"] and "stippling" in sources["tocsin:presentations"]


def test_every_presentation_names_a_bundled_disease(search_data):
    names = search_data.names
    assert {(row.id, row.name) for row in read_presentations()} <= set(
        zip(names.diseases, names.disease_names, strict=True)
    )


def test_common_words_are_not_mined_as_disease_names():
    publications = [
        Publication("words", "The child's disease", "An adult with disease and a perforation."),
        Publication("name", "POEMS syndrome", "Neuropathy."),
        Publication("label", text="Hemidysplasia.", about=["CHILD syndrome"]),
    ]
    assert mine_publications(publications, Catalogue(read_bundled_diseases())).rows.tolist() == [1, 2]


def test_copied_text_does_not_change_scores(diagnose):
    original, copied = diagnose("Jaundice.", "Tremor."), diagnose("Jaundice.", *["Jaundice. Tremor."] * 20)
    assert [(diagnosis.id, diagnosis.score) for diagnosis in original.diagnoses] == [
        (diagnosis.id, diagnosis.score) for diagnosis in copied.diagnoses
    ]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (" \n", "empty"),
        ("No fever. No seizures.", "no_findings"),
        ("The meeting is on Tuesday.", "no_findings"),
        ("El paciente no presenta ataxia ni anemia, con una evolución buena y sin fiebre.", "not_english"),
        ("患者发热三天, 无 ataxia", "not_english"),
        ("ataxia " * 800_000, "too_long"),
    ],
    ids=lambda value: value[:12],
)
def test_unsearchable_input_returns_status_and_no_diagnoses(diagnose, text, status):
    assert (diagnose(text).status, diagnose(text).diagnoses) == (status, [])


def test_non_english_note_is_skipped_and_reported(diagnose):
    differential = diagnose("Ptosis.", "Kein Fieber und keine Ataxia bei der Aufnahme.")
    assert (differential.skipped, list(differential.findings.values())) == ({"1": "not_english"}, ["Ptosis"])


@pytest.mark.parametrize(
    ("text", "age"), [("A 54-year-old", 54), ("54 y/o M", 54), ("6 month old", 0.5), ("for 3 years", None)]
)
def test_extract_age_years(text, age):
    assert extract_age_years([Note(name="", text=text)]) == age


def test_stored_names_match_derived_format_2(search_data, tmp_path):
    """Field names are file names and JSON keys in an index, so renaming one needs a new `_DERIVED_FORMAT`."""
    expected_arrays = {
        "phrases": "sums values vocabulary",
        "phenotypes": "ancestors axes background exclusions frequencies sizes vectors",
        "priors": "borrowed cases cohort has_presentation is_omim_only mentions oldest_years",
        "literature": "expected ids likelihoods postings profiles rarity subjects titles",
    }
    search_data.save(tmp_path)
    for directory, array_names in expected_arrays.items():
        assert {path.name.partition(".")[0] for path in (tmp_path / directory).iterdir()} == set(array_names.split())
    assert " ".join(json.loads((tmp_path / "names.json").read_bytes())) == (
        "version hpo_version terms term_names term_numbers diseases disease_names xrefs presentations"
    )


def test_laboratory_limits_map_to_hpo_terms(search_data):
    assert {limit.term for limit in LIMITS} <= set(search_data.names.terms)


def test_excluding_source_paper_lowers_only_the_true_disease(search_data):
    notes = [Note(name="", observed=["HP:0011097", "HP:0002187", "HP:0001518"])]
    scorer = CaseScorer(search_data)
    cases = [Case(task, "", "PMID:31675180", notes, "OMIM:619340") for task in (PAPER_KEPT, PAPER_REMOVED)]
    with_paper, without_paper = (next(scorer.compute_features([case]))["likelihood"][0] for case in cases)
    (true_index,) = scorer.get_true_indices(cases[:1])
    assert without_paper[true_index] < with_paper[true_index] and (with_paper != without_paper).sum() == 1
