import pytest

from tests.support import fhir, hl7
from tests.support.pdf import build_pdf

HTML = "<title>Note</title><p>No <b>pneumo</b>thorax &amp;\n no <del>tamponade</del>effusion.</p><ul><li>Stable</ul>"
PDF = fhir.build_attachment("%PDF-1.7", "application/pdf")


def get_texts(harness):
    return [document["text"] for document in harness.patients["GH/1"]["documents"]]


@pytest.mark.parametrize(
    ("attachments", "text", "notices"),
    [
        ([fhir.build_attachment("a\r\nb")], "a\nb", []),
        ([fhir.build_attachment("Sjögren", "text/plain; charset=ISO-8859-1", "latin-1")], "Sjögren", []),
        ([fhir.build_attachment(HTML, "text/html")], "No pneumothorax & no effusion.\n- Stable", []),
        ([fhir.build_attachment("<p>Copy", "text/html"), PDF, fhir.build_attachment("a")], "a", []),
        ([fhir.build_attachment(r"{\rtf1 a\par b}", "application/rtf")], "a\nb", []),
        ([fhir.build_attachment(r"{\rtf1 a}", "text/plain")], "a", []),
        ([fhir.build_attachment(build_pdf(["a"]).decode(), "application/octet-stream")], "a", []),
        ([PDF], "", ["unreadable_attachment"]),
        ([fhir.build_attachment("GIF89a", "image/gif")], "", ["attachment_not_read"]),
        ([fhir.build_attachment("a"), fhir.build_attachment("b")], "a\nb", []),
        ([{"contentType": "text/plain", "url": "Binary/b1"}], "From the Binary", []),
        ([{"contentType": "text/plain", "url": "Binary/absent"}], "", ["attachment_not_read"]),
        ([{"contentType": "text/plain", "data": "not base64!"}], "", ["unreadable_attachment"]),
        ([fhir.build_attachment("Sjögren", encoding="latin-1")], "", ["unreadable_attachment"]),
    ],
)
def test_attachments(read_files, attachments, text, notices):
    binary = fhir.build_resource("Binary", "b1", **fhir.build_attachment("From the Binary"))
    note = fhir.build_note("", content=[{"attachment": attachment} for attachment in attachments])
    (parsed,) = [item for item in read_files(fhir.build_bundle(fhir.build_patient(), note, binary)) if item.facts]
    assert (parsed.facts[0].text, [notice.reason for notice in parsed.notices]) == (text, notices)


def test_report_text_from_results_and_conclusion_with_its_study(read_facts):
    narrative = fhir.build_observation("gcs", None, id="o1", code={"text": "Narrative"}, valueString="Lines unchanged.")
    study = fhir.build_resource(
        "ImagingStudy", "i1", identifier=[{"system": "urn:dicom:uid", "value": "urn:oid:1.2.3"}]
    )
    report = fhir.build_report(
        None,
        identifier=None,
        basedOn=[{"identifier": fhir.build_identifier("ACC9", type_code="ACSN")}],
        imagingStudy=[{"reference": "ImagingStudy/i1"}],
        result=[{"reference": "Observation/o1"}],
        conclusion="No pneumothorax.",
    )
    (fact,) = [fact for fact in read_facts(report, narrative, study) if hasattr(fact, "text")]
    assert fact.text == "Lines unchanged.\nConclusion:\nNo pneumothorax."
    assert (fact.heading.accession, fact.heading.study_uid) == ("ACC9", "1.2.3")


def test_conclusion_is_not_repeated(read_facts):
    (fact,) = read_facts(fhir.build_report("Impression: no\neffusion.", conclusion="no effusion."))
    assert fact.text == "Impression: no\neffusion."


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (fhir.build_note("a", docStatus="preliminary"), fhir.build_note("b"), ["b"]),
        (fhir.build_note("a"), fhir.build_note("b", docStatus="amended"), ["b"]),
        (fhir.build_note("a"), fhir.build_note("a", status="entered-in-error"), []),
        (fhir.build_note("a"), fhir.build_note("a", status="superseded"), []),
        (fhir.build_note("a"), fhir.build_deletion("DocumentReference/N1"), []),
        (
            fhir.build_note("a", masterIdentifier={"value": "M1"}),
            fhir.build_note(
                "b", 5, "N2", relatesTo=[{"code": "replaces", "target": {"reference": "DocumentReference/N1"}}]
            ),
            ["b"],
        ),
        (
            fhir.build_note("a"),
            fhir.build_note(
                "b", 5, "N2", relatesTo=[{"code": "appends", "target": {"reference": "DocumentReference/N1"}}]
            ),
            ["a", "b"],
        ),
        (fhir.build_note("a"), fhir.build_note("a", docStatus="amended", subject={"reference": "Patient/p2"}), []),
        (fhir.build_report("a"), fhir.build_report("b", 5, "ACC2", status="corrected"), ["b"]),
        (fhir.build_report("a"), fhir.build_report(None, status="cancelled"), []),
        (fhir.build_report("a"), fhir.build_deletion("DiagnosticReport/R1"), []),
    ],
)
def test_versions(harness, first, second, expected):
    harness.send_inputs(fhir.encode(fhir.build_patient(), first)).send_inputs(fhir.encode(second))
    assert get_texts(harness) == expected


def test_report_in_both_formats_is_one_document(harness):
    harness.send_inputs(hl7.build_report("a", 5), fhir.encode(fhir.build_patient(), fhir.build_report("a", 5)))
    assert get_texts(harness) == ["a"]


def test_note_alerts_and_its_withdrawal_retracts(harness, backbones):
    harness.send_inputs(fhir.encode(fhir.build_patient(), fhir.build_note("Echo shows tamponade.")))
    harness.send_inputs(fhir.encode(fhir.build_note("Echo shows tamponade.", status="entered-in-error")))
    assert harness.get_alert_transitions("tamponade") == ["raised", "retracted"]


def test_text_over_the_limit_is_quarantined(read_files):
    (parsed,) = read_files(fhir.build_note("x" * 11), limits={"note_characters": 10})
    assert parsed.outcome == "quarantined" and "limits.note_characters" in parsed.reason
