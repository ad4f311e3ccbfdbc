from zoneinfo import ZoneInfo

import pytest

from tocsin.web.rendering import create_template_environment
from tocsin.web.source_links import build_source_url


@pytest.mark.parametrize(
    ("stored_reason", "expected"),
    [
        (
            "Chest film scores 0.4 for edema (threshold 0.2), worse since the prior film",
            "Chest X-ray scores 0.4 for edema (threshold 0.2), worse since the prior image",
        ),
        ("the image does not look like a frontal chest film", "the image does not look like a frontal chest X-ray"),
        ("the film is held: its patient is not", "the image is held: its patient is not"),
        ('Note: "Blasts on the blood film"', 'Note: "Blasts on the blood film"'),
        ("spo2 88 %, the course of systolic bp", "SpO₂ 88 %, the course of systolic BP"),
        ('Note: "spo2 88"', 'Note: "spo2 88"'),
        ("temperature 39.5 Cel", "temperature 39.5 °C"),
    ],
)
def test_stored_reasons_are_displayed_in_clinical_terms(tmp_path, stored_reason, expected):
    template = create_template_environment(tmp_path, ZoneInfo("UTC")).from_string("{{ reason|reason_text|safe }}")
    assert template.render(reason=stored_reason) == expected


@pytest.mark.parametrize(
    ("source_id", "expected"),
    [
        ("PMID:12", "https://pubmed.ncbi.nlm.nih.gov/12/"),
        ("10.1000/a#b", "https://doi.org/10.1000/a%23b"),
        ("https://example.org/a#b", "https://example.org/a#b"),
        ("javascript:print()", None),
        (None, None),
    ],
)
def test_only_a_published_source_has_a_link(source_id, expected):
    assert build_source_url(source_id) == expected
