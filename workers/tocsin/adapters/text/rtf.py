"""RTF to plain text."""

import re
from collections.abc import Iterator

from striprtf.striprtf import rtf_to_text

RTF_START = "{\\rtf"
_BINARY_DATA = r"bin(?P<byte_count>\d{1,9}) ?"
_VISIBILITY = r"(?P<property>striked?|deleted|v|plain)(?P<value>\d*)(?![a-z]) ?"
_TOKEN = re.compile(rf"[{{}}]|\\(?:[\\{{}}]|{_BINARY_DATA}|{_VISIBILITY})")
_BREAK = re.compile(r"\\(?:par|line|cell|row)(?![a-z])")
# Pictures and embedded objects, which are most of a large file.
_HEX_DATA = re.compile(r"[0-9a-fA-F]{64}[0-9a-fA-F\r\n]*")


def remove_hex_data(rtf: str) -> str:
    return _HEX_DATA.sub(" ", rtf)


def _split_visible_source(text: str, start: int) -> tuple[str, int]:
    """Return the document at `start` without its struck-out, deleted and hidden text, and its end offset."""
    fragments, offset = [], start
    hiding_properties: list[frozenset[str]] = [frozenset()]
    while True:
        token = _TOKEN.search(text, offset)
        source = text[offset : token.start() if token else len(text)]
        fragments += [f"{name} " for name in _BREAK.findall(source)] if hiding_properties[-1] else [source]
        if not token:
            return "".join(fragments), len(text)
        offset = token.end() + int(token["byte_count"] or 0)
        if token[0] == "{":
            hiding_properties.append(hiding_properties[-1])
        elif token[0] == "}":
            hiding_properties.pop()
        elif (name := token["property"]) == "plain":
            hiding_properties[-1] = frozenset()
        elif name:
            hiding_properties[-1] = hiding_properties[-1] - {name} | ({name} if token["value"] != "0" else set())
        if not token["byte_count"] and (token[0] in "{}" or token["property"] or not hiding_properties[-1]):
            fragments.append(token[0])
        if len(hiding_properties) == 1:
            return "".join(fragments), offset


def _convert_documents(text: str) -> Iterator[str]:
    offset = 0
    while (start := text.find(RTF_START, offset)) >= 0:
        yield text[offset:start]
        source, offset = _split_visible_source(text, start)
        # striprtf drops these groups, which hold the markers of list items.
        yield rtf_to_text(source.replace("{\\pntext", "{\\plain"), errors="replace")
    yield text[offset:]


def convert_rtf(text: str) -> str:
    """Convert each RTF document in `text`, and keep the plain text around them."""
    lines = "\n".join(filter(None, (part.strip("\0\r\n ") for part in _convert_documents(text)))).splitlines()
    return "\n".join(line.rstrip("| ") for line in lines).strip()
