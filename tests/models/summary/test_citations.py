import pytest

from tocsin_models.summary.citations import relocate_citation


@pytest.mark.parametrize(
    ("cited_text", "current_text", "expected_text"),
    [
        (
            "Wound: [Intact]. Graft: Intact.",
            "New. Wound: Intact. Graft: Intact.",
            "New. Wound: [Intact]. Graft: Intact.",
        ),
        (
            "Wound: Intact. Graft: [Intact].",
            "New. Wound: Intact. Graft: Intact.",
            "New. Wound: Intact. Graft: [Intact].",
        ),
        ("[No air leak].", "Today. No air\r\nleak.", "Today. [No air\r\nleak]."),
        ("Exam: [bleeding].", "Exam: no bleeding.", None),
        ("[Dose 5]", "Dose 50", None),
    ],
)
def test_citation_is_relocated_only_to_the_same_statement(cited_text, current_text, expected_text):
    start, end = cited_text.index("["), cited_text.index("]") - 1
    span = relocate_citation(cited_text.replace("[", "").replace("]", ""), start, end, current_text)
    assert span == (expected_text and (expected_text.index("["), expected_text.index("]") - 1))
