import hl7 as python_hl7
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import hl7
from tests.support.parsing import parse_entries, parse_entry, parse_values
from tocsin.adapters.hl7.framing import split_messages
from tocsin.adapters.hl7.tokenizer import STANDARD_DELIMITERS, SUBSTITUTE, Message
from tocsin.common.errors import InvalidInputError

LEAF_VALUES = st.text(
    st.characters(codec="ascii", min_codepoint=33, max_codepoint=126, exclude_characters='"'), min_size=1, max_size=6
)


def build_list_strategy(elements, max_size=3):
    return st.lists(elements, min_size=1, max_size=max_size)


@given(
    build_list_strategy(
        build_list_strategy(build_list_strategy(build_list_strategy(build_list_strategy(LEAF_VALUES, 2), 2), 2))
    ),
    st.sampled_from(["|^~\\&", "!$*?%"]),
)
def test_values_match_python_hl7(segments, delimiters):
    field, component, repeat, _, subcomponent = delimiters
    header = f"MSH{delimiters}{field}APP"
    escape = python_hl7.parse(header).escape

    def encode(value, separators):
        if not separators:
            return escape(value)
        return separators[0].join(encode(child, separators[1:]) for child in value)

    lines = [f"OBX{field}{encode(fields, (field, repeat, component, subcomponent))}" for fields in segments]
    text = "\r".join([header, *lines])
    actual, reference = Message(text), python_hl7.parse(text)
    for segment_number, fields in enumerate(segments, 1):
        for field_number, repetitions in enumerate(fields, 1):
            raw_repetitions = actual.get_repetitions(actual.segments[segment_number], field_number)
            for repetition_number, components in enumerate(repetitions, 1):
                raw_components = raw_repetitions[repetition_number - 1].split(component)
                for component_number, subcomponents in enumerate(components, 1):
                    for subcomponent_number, value in enumerate(subcomponents, 1):
                        position = component_number, subcomponent_number
                        assert actual.get_component(raw_components, *position) == value
                        address = segment_number, field_number, repetition_number, *position
                        assert reference.extract_field("OBX", *address) == value


def test_public_message_fields_match_python_hl7(shared_data):
    compared_count = 0
    for path in sorted((shared_data / "hl7" / "public").glob("*/*.hl7")):
        for raw_message in split_messages(path.read_bytes()):
            text = "\r".join(
                filter(None, map(str.rstrip, raw_message.payload.decode("latin-1").replace("\n", "\r").split("\r")))
            )
            actual = Message(text)
            if not actual.delimiters_repaired and len(actual.segments) == text.count("\r") + 1:
                assert actual.segments == [list(map(str, segment)) for segment in python_hl7.parse(text)], path
                compared_count += 1
    assert compared_count > 290


@given(st.text(st.characters(codec="utf-8", exclude_characters="\r")))
def test_escaping_round_trips_any_text(text):
    message = Message(f"{hl7.build_msh()}\rOBX|1|TX|||{STANDARD_DELIMITERS.escape_text(text)}||||||F")
    assert [segment[0] for segment in message.segments] == ["MSH", "OBX"]
    expected = text.replace("\x00", SUBSTITUTE)
    assert (message.get_text(message.segments[1], 5), message.get_value(message.segments[1], 11)) == (expected, "F")


@pytest.mark.parametrize(
    ("encoded", "expected"),
    [
        ("\\H\\a\\N\\\\.br\\b\\T\\c\\X0D0A\\\\E\\T\\E\\", "a\nb&c\n\\T\\"),
        ("tubes & lines ^ rib 4\\5, new pneumothorax", "tubes & lines ^ rib 4\\5, new pneumothorax"),
        ("C:\\notes\\today \\XZZ\\", "C:\\notes\\today \\XZZ\\"),
        ("one~two", "one\ntwo"),
        ("No evidence of\nbleeding.\nETT\nCXR", "No evidence of\nbleeding.\nETT\nCXR"),
        ("soft\x0bbreak", "soft\x0bbreak"),
    ],
)
def test_free_text_is_unescaped_without_truncation(encoded, expected):
    assert parse_entry(hl7.build_report(encoded)).facts[0].text == expected


VALID_MESSAGE = hl7.build_results(0, heart_rate=118, respiratory_rate=26)


@pytest.mark.parametrize(
    "payload",
    [
        VALID_MESSAGE.replace(b"\r", b"\n"),
        VALID_MESSAGE.replace(b"\r", b"\r\n") + b"\r\n\r\n",
        VALID_MESSAGE.replace(b"\r", b"\r\n\r\n"),
        VALID_MESSAGE.replace(b"\rOBX", b"\nOBX"),
        VALID_MESSAGE.replace(b"\r", b"\n   "),
        b"\xef\xbb\xbf" + VALID_MESSAGE,
        b"\n \n" + VALID_MESSAGE + b"\r\x1a",
        b"\x0b" + VALID_MESSAGE + b"\r\x1c\r",
        b"FHS|^~\\&|LAB\rBHS|^~\\&|LAB\r" + VALID_MESSAGE + b"\rBTS|1\rFTS|1\r",
        VALID_MESSAGE.replace(b"^~\\&", b"^~\\&#"),
        VALID_MESSAGE.replace(b"^~\\&", b"^~\\\\&"),
        VALID_MESSAGE.translate(bytes.maketrans(b"|^~\\&", b"!$*?%")),
        VALID_MESSAGE.replace(b"2.5.1", b"2.9"),
        VALID_MESSAGE.replace(b"\rOBR", b"\rZZZ\rIN1|1\rOBR").replace(b"\rOBX", b"\rSPM|1\rOBX"),
    ],
)
def test_line_ending_and_envelope_variants_parse_identically(payload):
    assert parse_values(payload) == {"heart_rate": 118, "respiratory_rate": 26}


@pytest.mark.parametrize("separator", [b"\r", b"\n\n", b"\r\n\xef\xbb\xbf", b"\r\x1c\r\x0b"])
def test_payload_may_contain_several_messages(separator):
    payload = separator.join(hl7.build_results(0, patient, heart_rate=70) for patient in "ab") + b"\x1c\r"
    assert [entry.facts[0].patient for entry in parse_entries(payload)] == ["GH/a", "GH/b"]


def test_invalid_message_is_isolated_and_batch_count_mismatch_is_reported():
    entries = parse_entries(
        b"\r".join((b"BHS|^~\\&", VALID_MESSAGE, b"MSH|^~\\&|LAB", hl7.build_results(1, heart_rate=70), b"BTS|4"))
    )
    assert [entry.outcome for entry in entries] == ["used", "quarantined", "used"]
    assert [notice.reason for notice in entries[-1].notices] == ["batch_count_mismatch"]


def test_truncated_frame_is_rejected_again_on_replay():
    entry = parse_entry(b"\x0b" + VALID_MESSAGE[:-14])
    assert "truncated" in entry.reason and parse_entry(entry.payload).reason == entry.reason


@pytest.mark.parametrize(
    ("declared", "codec", "name"),
    [
        ("8859/1", "latin-1", "MÜLLER"),
        ("UNICODE UTF-8", "utf-8", "ŁĄKA"),
        ("GB 18030-2000", "gb18030", "億"),
        ("utf-8", "utf-8", "É"),
    ],
)
def test_text_is_decoded_by_msh_18_before_it_is_split(declared, codec, name):
    text = "\r".join((hl7.build_msh(charset=declared), hl7.build_pid(f5=name)))
    person = parse_entry(text.encode(codec), charset="cp1251").facts[0].person
    assert (person.name, person.born) == (name, "1955-02-03")


@pytest.mark.parametrize("codec", ["cp1252", "utf-16", "utf-16-le"])
def test_undeclared_charset_is_not_auto_detected(codec):
    payload = hl7.build_oru(hl7.build_obx("temperature", 39.2, unit="°C")).decode().encode(codec)
    assert "charset" in parse_entry(payload).reason
    assert parse_values(payload, sources={"LAB": {"charset": codec}}) == {"temperature": 39.2}


@pytest.mark.parametrize(("limit", "size"), [("message_bytes", 100), ("segments", 3), ("note_characters", 5)])
def test_error_names_the_exceeded_limit(limit, size):
    assert f"limits.{limit}" in parse_entry(hl7.build_report("A report."), limits={limit: size}).reason


def test_delimiters_must_be_distinct():
    with pytest.raises(InvalidInputError, match="delimiters"):
        Message("MSH|^^\\&|LAB")


SEEDS = [
    VALID_MESSAGE,
    hl7.build_note("Text."),
    hl7.build_report("Text."),
    hl7.build_adt("A03", 0),
    hl7.build_merge("a", "b", 0),
    hl7.build_order(),
]


@given(
    st.sampled_from(SEEDS),
    st.lists(
        st.tuples(
            st.integers(0, 300),
            st.integers(0, 9),
            st.binary(max_size=3) | st.sampled_from([b"|", b"^", b"\r", b'""', b"~", b"9999"]),
        ),
        max_size=6,
    ),
)
def test_corrupt_payload_raises_no_unexpected_exception(payload, edits):
    for start, length, replacement in edits:
        payload = payload[:start] + replacement + payload[start + length :]
    for entry in parse_entries(payload):
        assert "Tocsin failed" not in (entry.reason or "")
