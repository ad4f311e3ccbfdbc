import base64

import pytest

from tests.support import hl7
from tests.support.parsing import parse_entry
from tests.support.pdf import SCAN, build_pdf
from tocsin.domain.patients.documents import get_effective_documents, get_unread_documents
from tocsin.domain.patients.facts import UnreadReason
from tocsin_models.notes.sentences import split_sentences

TEXT = "No pleural effusion.\nLarge left pneumothorax."
RTF = r"{\rtf1\ansi{\fonttbl{\f0 Arial;}}\pard\f0\fs20 No pleural effusion.\par Large left pneumothorax.\par}"
HTML = "<html><body><p>No pleural effusion.</p><p>Large left pneumothorax.</p></body></html>"
PDF = build_pdf(TEXT.splitlines())


def escape(text):
    return text.replace("\\", "\\E\\")


def encode(content):
    return base64.b64encode(content if isinstance(content, bytes) else content.encode()).decode()


def split(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


def build_obx(value, value_type="TX", code="TEXT"):
    return hl7.build_segment("OBX", f2=value_type, f3=code, f5=value, f11="F")


def parse_report(*segments, minutes=0):
    header = hl7.build_msh(minutes=minutes), hl7.build_pid(), hl7.build_obr(f18="ACC1")
    return parse_entry(hl7.build_message(*header, *segments))


def parse_note(*arguments, **options):
    return parse_entry(hl7.build_note(*arguments, **options)).facts[0]


def list_texts(*versions):
    return [[part.text for part in parts] for parts in get_effective_documents(versions)]


ENCODINGS = {
    "escaped RTF": ("TX", [escape(RTF)]),
    "unescaped RTF": ("FT", [RTF.replace("left ", "left\\~")]),
    "RTF by line": ("TX", escape(RTF).replace("par ", "par\n").split("\n")),
    "RTF cut in escapes": ("TX", split(escape(RTF), 7)),
    "RTF for each line": ("FT", [f"{{\\E\\rtf1 {line}}}" for line in TEXT.splitlines()]),
    "RTF then text": ("TX", [r"{\rtf1 No pleural effusion.}", "Large left pneumothorax."]),
    "HTML": ("FT", [HTML]),
    "HTML by line": ("TX", HTML.replace("left ", "left\n").replace("</p>", "</p>\n").split("\n")),
    "HTML cut in words": ("TX", split(HTML, 9)),
    "HTML with entities": ("TX", [TEXT.replace("\n", "<br>").replace("left ", "left\\T\\#32;")]),
    "text cut in words": ("ST", split(TEXT.replace("\n", "~"), 8)),
    "unencoded ED": ("ED", [f"^TEXT^RTF^A^{escape(RTF)}"]),
    "base64 RTF": ("ED", [f"^TEXT^RTF^Base64^{encode(RTF)}"]),
    "base64 HTML": ("ED", [f"APP^text^text/html; charset=utf-8^BASE64^{encode(HTML)}"]),
    "mislabelled RTF": ("ED", [f"^AP^Octet-stream^Base64^{encode(RTF)}"]),
    "hex": ("ED", [f"^AP^RTF^Hex^{RTF.encode().hex()}"]),
    "shifted components": ("ED", [f"TEXT^PLAIN^Base64^{encode(TEXT)}"]),
    "base64 with line breaks": ("ED", ["^AP^PDF^Base64^" + "\\X0D0A\\".join(split(encode(PDF), 76))]),
    "base64 cut anywhere": ("ED", [f"^AP^PDF^Base64^{chunk}" for chunk in split(encode(PDF), 101)]),
    "base64 for each piece": ("ED", [f"^AP^PDF^Base64^{encode(chunk)}" for chunk in split(PDF, 100)]),
    "base64 with one header": ("ED", split(f"^AP^PDF^Base64^{encode(PDF)}", 100)),
    "base64 repetitions": ("ED", ["~".join(f"^AP^PDF^Base64^{chunk}" for chunk in split(encode(PDF), 200))]),
    "base64 for each line": ("ED", [f"^TEXT^PLAIN^Base64^{encode(line)}" for line in TEXT.splitlines()]),
    "base64 in TX": ("TX", split(encode(RTF), 76)),
}


@pytest.mark.parametrize(("value_type", "values"), ENCODINGS.values(), ids=ENCODINGS)
def test_every_encoding_gives_the_same_text(value_type, values):
    entry = parse_report(*(build_obx(value, value_type) for value in values))
    assert (entry.facts[0].text, entry.facts[0].unread_reasons, entry.notices) == (TEXT, (), [])


def test_an_attached_copy_of_the_text_is_not_repeated():
    entry = parse_report(build_obx(TEXT.replace("\n", "~")), build_obx(f"^AP^PDF^Base64^{encode(PDF)}", "ED", "PDF"))
    assert entry.facts[0].text == TEXT


def test_a_scan_is_listed_as_unread_until_text_replaces_it_and_its_results_are_used():
    entry = parse_report(hl7.build_obx("potassium", 6.9), build_obx(f"^AP^PDF^Base64^{encode(build_pdf(SCAN))}", "ED"))
    results, scan = entry.facts
    assert [observation.value for observation in results.observations] == [6.9]
    assert [notice.reason for notice in entry.notices] == ["scanned_attachment"]
    assert (scan.unread_reasons, list_texts(scan)) == ((UnreadReason.SCANNED,), [])
    assert get_unread_documents([scan]) == [scan]
    assert get_unread_documents([scan, parse_report(build_obx("Normal."), minutes=5).facts[0]]) == []


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        (["18785-6^^LN", "18785-6^^LN", "19005-8^^LN"], ["indication", "indication", "impression"]),
        (["71020&IND", "71020&IND", "71020&GDT"], ["indication", "indication", "findings"]),
        (["R1^Reason for exam:^L", "TEXT", "R3^Impression 1^L"], ["indication", "other", "impression"]),
        (["PMH", "48765-2", "NOTE^Progress note"], ["past_history", "allergies", "other"]),
        (["&ADT", "&GDT", "&IMP"], ["addendum", "findings", "impression"]),
        (["&IMP", "&IMP", "&IMP"], ["other", "other", "other"]),
    ],
)
def test_obx_3_gives_the_section(codes, expected):
    (document,) = parse_report(*(build_obx(f"Item {index}.", code=code) for index, code in enumerate(codes))).facts
    sentences = [sentence for sentence in split_sentences(document.text) if "Item" in sentence.text]
    assert [sentence.kind for sentence in sentences] == expected
    assert [sentence.addendum_index for sentence in sentences] == [code == "&ADT" for code in codes]


def test_a_coded_impression_is_text():
    assert parse_report(build_obx("^Left pneumothorax", "CE", "71020&IMP")).facts[0].text == "Left pneumothorax"


@pytest.mark.parametrize(
    ("segments", "is_addendum"),
    [
        ([build_obx("Results were phoned.", code="&ADT")], True),
        ([build_obx("Results were phoned.", code="55107-7^^LN")], True),
        ([build_obx("General Hospital, Department of Radiology~" * 3 + "ADDENDUM~Results were phoned.")], True),
        ([build_obx("IMPRESSION: Normal.~ADDENDUM: Results were phoned.")], False),
    ],
)
def test_a_later_report_adds_to_the_first_only_if_it_is_an_addendum(segments, is_addendum):
    original, later = parse_report(build_obx("Bleed.")).facts[0], parse_report(*segments, minutes=5).facts[0]
    assert list_texts(later, original) == [["Bleed."] * is_addendum + [later.text]]


@pytest.mark.parametrize(("trigger", "text"), [("T06", "No bleed."), ("T02", "Addendum: no bleed.")])
def test_an_addendum_with_its_own_id_joins_its_parent(trigger, text):
    original, addendum = parse_note("Bleed."), parse_note(text, 5, trigger=trigger, number="N2", parent="N1")
    assert list_texts(addendum, original) == [["Bleed.", text]]
    assert list_texts(addendum) == [[text]]
    assert list_texts(original, addendum, parse_note("", 9, trigger="T11", number="N2")) == [["Bleed."]]
    assert list_texts(original, addendum, parse_note("Edit.", 9, trigger="T08", number="N2")) == [["Bleed.", "Edit."]]
    assert list_texts(original, addendum, parse_note("More.", 9, trigger="T06", number="N3", parent="N2")) == [
        ["Bleed.", text, "More."]
    ]


@pytest.mark.usefixtures("backbones")
def test_an_addendum_with_its_own_id_retracts_only_what_it_denies(harness):
    harness.send_inputs(hl7.build_note("Family informed.", 5, trigger="T06", number="N2", parent="N1"))
    harness.send_inputs(hl7.build_note(escape(RTF)))
    assert harness.get_alert_transitions("pneumothorax") == ["raised"]
    harness.send_inputs(hl7.build_note("No pneumothorax.", 9, trigger="T06", number="N3", parent="N1"))
    assert harness.get_alert_transitions("pneumothorax") == ["raised", "retracted"]
