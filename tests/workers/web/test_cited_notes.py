import html
import re
from itertools import count

import pytest

from tests.support import hl7
from tests.support.board import get_current_minute

PATIENT_NUMBERS = count()
CITED = "The creatinine is 3 and rising."
ORIGINAL = f"Seen on the round. {CITED}"


@pytest.fixture
def patient():
    return f"cited{next(PATIENT_NUMBERS)}"


@pytest.fixture
def cited_link(board, patient):
    board.send_inputs(hl7.build_note(ORIGINAL, get_current_minute() - 30, patient))
    page = board.create_client("viewer").get("/patient", params={"key": f"GH/{patient}"}).text
    return html.unescape(re.search(r'href="(/note[^"]*)#cited">The creatinine', page)[1])


@pytest.mark.parametrize(
    "edit",
    [
        {"text": f"Corrected by the attending. {ORIGINAL}", "trigger": "T08"},
        {"text": f"Rewritten. {CITED} More text.", "trigger": "T10", "number": "N2", "parent": "N1"},
        {"text": "Nephrology will see her.", "trigger": "T06"},
    ],
)
def test_citation_lands_on_its_text_after_the_note_is_edited(board, patient, cited_link, edit):
    board.send_inputs(hl7.build_note(minutes=get_current_minute() - 20, patient=patient, **edit))
    client = board.create_client("viewer")
    page, view = client.get(cited_link).text, client.get(f"/api{cited_link}").json()
    assert f'<mark id="cited">{CITED}</mark>' in page and edit["text"][:9] in page
    assert view["text"][view["start"] : view["end"]] == CITED and view["is_edited"]


def test_citation_of_removed_text_highlights_nothing_and_a_withdrawn_note_is_not_shown(board, patient, cited_link):
    client = board.create_client("viewer")
    board.send_inputs(hl7.build_note(ORIGINAL.replace("3", "1"), get_current_minute() - 20, patient, "T08"))
    page = client.get(cited_link).text
    assert "<mark" not in page and f"<del>{CITED}</del>" in page and "The creatinine is 1" in page
    board.send_inputs(hl7.build_note("", get_current_minute() - 10, patient, "T11"))
    assert client.get(cited_link).status_code == 404
