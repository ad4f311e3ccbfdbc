"""A lenient HL7 v2 tokenizer. It handles delimiters and escape sequences, and validates no message structure."""

import re
from functools import cached_property, lru_cache

from tocsin.common.errors import InvalidInputError

NULL = '""'
"""The HL7 null, which deletes a stored value. An empty field leaves it unchanged."""

Segment = list[str]
"""Raw fields, indexed as the standard numbers them. Index 0 is the segment's name."""

# After a bare line feed in a message whose segments end in CR, only these start a segment.
_COMMON_SEGMENTS = (
    "EVN|PID|PD1|NK1|MRG|PV1|PV2|PR1|DG1|AL1|IN1|GT1|ORC|TQ1|OBR|OBX|NTE|SPM|TXA|IPC|ZDS|RX[ACEGOR]|PRB|BTX"
)
# Ids, codes and names go into database indexes and events, where an oversized value would fail the whole batch.
MAX_VALUE_LENGTH = 500
_SEGMENT_NAME = "[A-Z][A-Z0-9]{2}"
SUBSTITUTE = "\u2426"
"""Replaces a NUL, which PostgreSQL rejects in text, or a lone surrogate, which UTF-8 cannot encode."""
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")
_NULS_BEFORE_SEGMENT = re.compile(r"(?<=[\r\n])\x00+")
_STRIPPED_CHARACTERS = f"{SUBSTITUTE} \t"


def replace_unstorable(text: str) -> str:
    """Replace rather than remove, so that a 7 and a 1 around a NUL do not read as 71."""
    return text if text.isascii() and "\x00" not in text else _UNSTORABLE.sub(SUBSTITUTE, text)


class Delimiters:
    def __init__(self, field: str, encoding: str) -> None:
        self.field = field
        self.component, self.repeat, self.escape, self.subcomponent = tuple(encoding[:4])
        self._replacements = {
            "F": field,
            "S": self.component,
            "R": self.repeat,
            "E": self.escape,
            "T": self.subcomponent,
        }
        self._replacements |= {"P": encoding[4:5] or "#", ".br": "\n", ".ce": "\n"}
        escape = re.escape(self.escape)
        # Match only well-formed sequences, so that a lone backslash in a report is kept as text.
        self._escape_sequence = re.compile(
            rf"{escape}([FSRETPHN]|X(?:[0-9A-Fa-f]{{2}})+|\.(?:br|ce|fi|nf|(?:sp|in|ti|sk) ?[+-]?\d{{0,3}})){escape}"
        )
        self.find_special = re.compile(f'[{re.escape(encoding[:4])}"{SUBSTITUTE}]').search
        """Finds nothing in a field that is one plain value."""
        separator = re.escape(field)
        self.lf_segment_end = re.compile(rf"\n[ \t]*(?={_SEGMENT_NAME}(?:{separator}|\n|\Z))")
        self.cr_segment_end = re.compile(rf"\r[ \t\n]*(?={_SEGMENT_NAME}(?:{separator}|[\r\n]|\Z))")
        self.mixed_segment_end = re.compile(
            rf"{self.cr_segment_end.pattern}|\n[ \t]*(?=(?:{_COMMON_SEGMENTS}){separator})"
        )

    def select_segment_end(self, text: str) -> re.Pattern[str]:
        """A pattern that starts with one literal character is searched several times faster."""
        if "\r" not in text:
            return self.lf_segment_end
        return self.mixed_segment_end if "\n" in text else self.cr_segment_end

    def unescape(self, text: str, charset: str = "utf-8") -> str:
        if self.escape not in text:
            return text

        def replace_sequence(match: re.Match[str]) -> str:
            sequence = match[1]
            if sequence.startswith("X"):
                try:
                    return bytes.fromhex(sequence[1:]).decode(charset).replace("\r\n", "\n").replace("\r", "\n")
                except UnicodeError:
                    return match[0]
            return self._replacements.get(sequence) or {".sp": "\n", ".sk": " "}.get(sequence[:3], "")

        return replace_unstorable(self._escape_sequence.sub(replace_sequence, text))

    def escape_text(self, text: str) -> str:
        """The inverse of `unescape`: the result contains no delimiter or control character."""
        escape = self.escape
        table = {code: f"{escape}X{code:02X}{escape}" for code in (*range(32), 127)}
        table |= {ord(self._replacements[letter]): f"{escape}{letter}{escape}" for letter in "FSRET"}
        return f'{escape}X22{escape}"' if text == NULL else text.translate(table)


@lru_cache(maxsize=64)
def _parse_delimiters(separator: str, encoding: str) -> tuple[Delimiters, bool]:
    """Return the delimiters of MSH-1 and MSH-2, and whether MSH-2 had a known defect that was repaired."""
    if encoding in ("^~\\\\&", "^~\\\\&#", "^~\\&amp;", "^~&", "^~\\", "^~"):
        return _parse_delimiters(separator, "^~\\&")[0], True
    characters = separator + encoding
    if len(encoding) not in (4, 5) or len(set(characters)) < len(characters) or re.search(r"[\w\s]", characters):
        raise InvalidInputError("MSH-1 and MSH-2 do not give five distinct delimiters")
    return Delimiters(separator, encoding), False


STANDARD_DELIMITERS = _parse_delimiters("|", "^~\\&")[0]


class Message:
    def __init__(self, text: str, charset: str = "utf-8", max_segments: int | None = None) -> None:
        if not text.startswith("MSH") or len(text) < 8:
            raise InvalidInputError("not an HL7 v2 message in this charset: it does not start with an MSH segment")
        self.charset = charset
        if "\x00" in text:
            text = _NULS_BEFORE_SEGMENT.sub("", text)
        text = replace_unstorable(text)
        self.has_substitutes = SUBSTITUTE in text
        separator = text[3]
        delimiters, self.delimiters_repaired = _parse_delimiters(separator, text[4:16].partition(separator)[0])
        self.delimiters = delimiters
        lines = delimiters.select_segment_end(text).split(text, max_segments or 0)
        if max_segments and len(lines) > max_segments:
            raise InvalidInputError(f"the message has more than {max_segments} segments (limits.segments)")
        self.segments: list[Segment] = [line.rstrip(" \t\r\n").split(separator) for line in lines]
        self.header = self.segments[0]
        self.header.insert(1, separator)

    def find_segment(self, name: str) -> Segment:
        """Return the first segment called `name`, or an empty segment, whose fields all read as empty."""
        return self._first_by_name.get(name, [])

    @cached_property
    def _first_by_name(self) -> dict[str, Segment]:
        return {segment[0]: segment for segment in reversed(self.segments)}

    def get_repetitions(self, segment: Segment, field: int) -> list[str]:
        return segment[field].split(self.delimiters.repeat) if field < len(segment) else []

    def get_components(self, segment: Segment, field: int) -> list[str]:
        """Return the raw components of the first repetition of `field`."""
        if field >= len(segment):
            return [""]
        return segment[field].partition(self.delimiters.repeat)[0].split(self.delimiters.component)

    def get_component(self, components: list[str], component: int = 1, subcomponent: int = 1) -> str:
        """Return one value, unescaped and trimmed. It is empty if absent or null."""
        if component > len(components):
            return ""
        value = components[component - 1]
        delimiters = self.delimiters
        if subcomponent > 1 or delimiters.subcomponent in value:
            value = "".join(value.split(delimiters.subcomponent)[subcomponent - 1 : subcomponent])
        if value == NULL:
            return ""
        if self.has_substitutes or delimiters.escape in value:
            value = delimiters.unescape(value, self.charset).strip(_STRIPPED_CHARACTERS)
        return value.strip()

    def get_value(self, segment: Segment, field: int, component: int = 1, subcomponent: int = 1) -> str:
        if field >= len(segment) or not (raw := segment[field]):
            return ""
        if component == subcomponent == 1 and not self.delimiters.find_special(raw):
            return raw.strip()[:MAX_VALUE_LENGTH]
        return self.get_component(self.get_components(segment, field), component, subcomponent)[:MAX_VALUE_LENGTH]

    def join_components(self, segment: Segment, field: int, component_count: int, separator: str) -> str | None:
        """Join the first `component_count` components. Return None if the field is empty, and "" if it is null."""
        if field >= len(segment) or not segment[field]:
            return None
        components = self.get_components(segment, field)
        if components == [NULL]:
            return ""
        values = [self.get_component(components, position) for position in range(1, component_count + 1)]
        while values and not values[-1]:
            values.pop()
        return separator.join(values)[:MAX_VALUE_LENGTH] or None

    def get_text(self, segment: Segment, field: int) -> str:
        """Return free text, one line per repetition. `^` and `&` are literal, because senders omit to escape them."""
        lines = (
            line.replace("\r\n", "\n").replace("\r", "\n")
            for line in self.get_repetitions(segment, field)
            if line != NULL
        )
        return "\n".join(self.delimiters.unescape(line, self.charset) for line in lines)
