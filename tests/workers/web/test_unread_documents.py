import base64

from tests.support import hl7
from tests.support.board import get_current_minute
from tests.support.pdf import SCAN, build_pdf


def test_patient_page_shows_pdf_text_and_why_a_scan_was_not_read(board):
    for number, content in enumerate((build_pdf(["Seen on the round."]), build_pdf(SCAN))):
        value = f"^AP^PDF^Base64^{base64.b64encode(content).decode()}"
        board.send_inputs(hl7.build_note(value, get_current_minute() - 5, "scanned", number=f"N{number}"))
    page = board.create_client("viewer").get("/patient", params={"key": "GH/scanned"}).text
    assert "<pre>Seen on the round.</pre>" in page
    assert "<strong>Not read</strong>" in page and "An attachment has scanned pages" in page
