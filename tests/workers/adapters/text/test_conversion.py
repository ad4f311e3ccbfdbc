import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.pdf import SCAN, build_pdf
from tocsin.adapters.text import pdf
from tocsin.adapters.text.conversion import (
    MAX_MARKUP_CHARACTERS,
    MAX_PDF_COUNT,
    DocumentConverter,
    DocumentFormat,
    convert_markup,
)
from tocsin.common.errors import InvalidInputError
from tocsin.domain.patients.facts import UnreadReason
from tocsin.tools.note_files import read_record
from tocsin_models.notes.sentences import split_sentences


def convert(content, declared_format=DocumentFormat.UNKNOWN):
    return DocumentConverter(10_000).convert(content, declared_format)


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        (r"{\rtf1\ansi{\fonttbl{\f0 Arial;}}\f0 Sj\'f6gren\u8217?s\par Next\line Last}", "Sjögren’s\nNext\nLast"),
        (r"{\rtf1 {\strike No }bleed\strike  seen\par\strike0 Next {\v hidden}{\deleted old}}", "bleed\nNext"),
        (r"{\rtf1\trowd Effusion\cell None\cell\row Tube\cell Low\cell\row}", "Effusion|None\nTube|Low"),
        (r"{\rtf1{\pntext 1.\tab}one\par{\pntext 2.\tab}two}", "1.\tone\n2.\ttwo"),
        ("Before\n{\\rtf1 One}{\\rtf1 Two}\nAfter", "Before\nOne\nTwo\nAfter"),
        (r"{\rtf1 A{\pict\bin2 }{}B}", "AB"),
        (r"{\rtf1 Cut {\b short", "Cut short"),
        ("<html><style>p{}</style><p>No\n pneumo<b>thorax</b>&nbsp;&lt;5<p>K <3", "No pneumothorax\u00a0<5\nK <3"),
        ("<div>a<br><br>b<!-- c --><span style='display: none'>d</span><s>e</s></div>", "a\n\nb"),
        (
            "<table><tr><td><p>Effusion</p></td>\n<td><p>None</p></td><tr><td>Tube<td>Low</table>",
            "Effusion\tNone\nTube\tLow",
        ),
        ("<div>Title<ul><li><p>one</p><li>two</ul><pre>a\nb</pre></div>", "Title\n- one\n- two\na\nb"),
        ("<b>Findings</b>\nNo effusion<br>\nCulture <pending> today", "Findings\nNo effusion\nCulture <pending> today"),
        ("<html><body>a</body></html>\nSigned", "a\nSigned"),
        ("K <3.5 and Na >150 <b or c> {x}", "K <3.5 and Na >150 <b or c> {x}"),
    ],
)
def test_markup_is_converted(markup, expected):
    assert convert_markup(markup) == (expected, None)


@pytest.mark.parametrize(
    ("content", "declared_format"),
    [
        ("<html>Sjögren".encode("cp1252"), DocumentFormat.PLAIN),
        ("<html><meta charset='macintosh'>Sjögren".encode("mac_roman"), DocumentFormat.UNKNOWN),
        ("<html><meta charset='macintosh'>Sjögren".encode("utf-16"), DocumentFormat.HTML),
        ("{\\rtf1 Sjögren}\0".encode("cp1252"), DocumentFormat.PDF),
        ("Sjögren".encode("utf-8-sig"), DocumentFormat.PLAIN),
    ],
)
def test_format_and_encoding_are_read_from_the_content(content, declared_format):
    assert convert(content, declared_format) == ("Sjögren", None)


def test_wrapped_pdf_text_is_joined_across_pages():
    text, reason = convert(build_pdf(["IMPRESSION", "There is no pneumo-", "thorax, effusion or"], ["edema."]))
    expected = ["IMPRESSION", "There is no pneumothorax, effusion or edema."]
    assert ([sentence.text for sentence in split_sentences(text)], reason) == (expected, None)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (build_pdf(SCAN), ("", UnreadReason.SCANNED)),
        (build_pdf(["Cover page"], SCAN), ("Cover page", UnreadReason.SCANNED)),
        (build_pdf(f"{SCAN} BT /F1 9 Tf (Fax 1) Tj ET"), ("Fax 1", UnreadReason.SCANNED)),
        (build_pdf(["Text"], is_encrypted=True), ("", UnreadReason.ENCRYPTED)),
        (build_pdf(["Text"])[:200], ("", UnreadReason.DAMAGED)),
        (build_pdf(*[["Text"]] * (pdf.MAX_PAGE_COUNT + 1)), ("", UnreadReason.TOO_LARGE)),
        (build_pdf(*[["A line of text"] * 50] * 20), ("", UnreadReason.TOO_LARGE)),
        (b"{\\rtf1{\\pict " + b"ab" * MAX_MARKUP_CHARACTERS + b"}}", ("", UnreadReason.SCANNED)),
        (b"<html>" + b"<p>" * MAX_MARKUP_CHARACTERS, ("", UnreadReason.TOO_LARGE)),
        (b"\x89PNG", ("", UnreadReason.UNSUPPORTED)),
    ],
    ids=lambda value: value[1].name if isinstance(value, tuple) else "",
)
def test_an_unread_document_has_a_reason(content, expected):
    assert convert(content) == expected


def test_pdf_count_is_limited():
    converter = DocumentConverter(100)
    reasons = [converter.convert(build_pdf(["a"]), DocumentFormat.PDF)[1] for _ in range(MAX_PDF_COUNT + 1)]
    assert reasons == [None] * MAX_PDF_COUNT + [UnreadReason.TOO_LARGE]


def test_a_pdf_that_exceeds_the_timeout_does_not_affect_the_next(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pdf, "_TIMEOUT_S", 0.001)
        assert convert(build_pdf("BT /F1 9 Tf (a) Tj ET " * 100_000)) == ("", UnreadReason.DAMAGED)
    assert convert(build_pdf(["a"])) == ("a", None)


@pytest.mark.parametrize(("start", "unit"), [("<html>", "<div><font>"), ("<br>", "<a x="), ("{\\rtf1", "{\\b ")])
def test_deep_nesting_loses_no_text_and_takes_linear_time(start, unit):
    started_at = time.process_time()
    assert convert_markup(f"{start}{unit * 30_000} end").text.endswith("end")
    assert time.process_time() - started_at < 3


PIECES = ["{\\rtf1", "{", "}", "\\", "\\'", "ff", "\\u", "-9", "\\bin", "9", "<p>", "</td>", "<", "&#", "\0", "\ud800"]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_malformed_markup_raises_nothing(markup):
    assert "{\\rtf1" not in convert_markup(markup).text


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.pdf", build_pdf(["Fever"])), ("a.doc", rb"{\rtf1 Fever}"), ("a.htm", b"<p>Fever"), ("a", b"Fever")],
)
def test_note_files_are_converted(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert [note.text for _, note in read_record(tmp_path).notes] == ["Fever"]


def test_a_scanned_note_file_is_refused(tmp_path):
    (tmp_path / "a.pdf").write_bytes(build_pdf(SCAN))
    with pytest.raises(InvalidInputError, match=r"a\.pdf has scanned pages"):
        read_record(tmp_path)
