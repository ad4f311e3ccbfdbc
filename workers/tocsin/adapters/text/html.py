"""HTML to plain text. A block or table row becomes a line."""

import re
from collections.abc import Mapping

from lxml import etree

_BLOCK_TAGS = (
    "html|body|p|div|br|hr|li|ul|ol|d[ltd]|tr|table|caption|pre|blockquote|section|article|header|footer|h[1-6]"
)
_INLINE_TAGS = "b|i|u|s|a|em|strong|span|font|del|ins|strike|su[bp]|t[dh]|tbody|thead|img|small|big|center|mark"
_ATTRIBUTES = r"(?:\s+[\w:-]+\s*=[^<>]*)?\s*/?>"
_BLOCK_TAG = re.compile(_BLOCK_TAGS)
# Plain text has "K <3.5" and "<pending>", so only a complete tag of a known name is markup.
_MARKUP = re.compile(rf"<(?:html|body|p|div|br|li|table){_ATTRIBUTES}|</(?:{_BLOCK_TAGS}|{_INLINE_TAGS})>", re.I)
_LITERAL_BRACKET = re.compile(rf"<(?!/?(?:{_BLOCK_TAGS}|{_INLINE_TAGS}|style|script){_ATTRIBUTES}|!--)", re.I)
_DOCUMENT_START = re.compile(r"\s*<(?:!doctype html|\?xml|(?:html|head|meta|style|body|div|p|table|h\d)[\s>])", re.I)
# Struck-out text has been retracted by its author.
_HIDDEN_TAGS = ("script", "style", "title", "template", "del", "s", "strike")
_HIDDEN_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden|line-through", re.I)
_PREFORMATTED_STYLE = re.compile(r"white-space\s*:\s*pre", re.I)
_WHITESPACE = re.compile(r"[ \t\r\n\f]+")
_CELL_SEPARATOR = "\t"


class _TextBuilder:
    """An lxml parser target. It builds no tree, so deeply nested tags cost nothing."""

    def __init__(self, is_preformatted: bool) -> None:
        self._lines: list[str] = []
        self._fragments: list[str] = []
        self._states = [(False, is_preformatted)]
        """For each open element, whether it is hidden and whether it is preformatted."""
        self._has_text = self._is_after_cell = self._is_cell_start = self._has_pending_break = False
        self._marker = ""

    def _end_line(self) -> None:
        line = "".join(self._fragments)
        self._lines.append(re.sub(" +", " ", line).replace(" \t", "\t").strip())
        self._fragments, self._has_text, self._is_after_cell, self._has_pending_break = [], False, False, False

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        is_hidden, is_preformatted = self._states[-1]
        style = attributes.get("style", "")
        is_hidden |= tag in _HIDDEN_TAGS or "hidden" in attributes or bool(_HIDDEN_STYLE.search(style))
        self._states.append((is_hidden, is_preformatted or tag == "pre" or bool(_PREFORMATTED_STYLE.search(style))))
        if is_hidden:
            return
        if tag in ("td", "th"):
            # Word wraps each cell's text in a paragraph, which must not split the row.
            self._is_cell_start = True
            self._has_pending_break &= not self._is_after_cell
        elif tag == "br" or (tag == "tr" and self._has_text):
            self._end_line()
        elif _BLOCK_TAG.fullmatch(tag) and not self._is_cell_start:
            self._has_pending_break = True
        self._marker = "- " if tag == "li" else self._marker

    def end(self, tag: str) -> None:
        is_hidden, _ = self._states.pop() if len(self._states) > 1 else self._states[0]
        if tag in ("td", "th"):
            self._is_after_cell, self._is_cell_start = True, False
        elif _BLOCK_TAG.fullmatch(tag) and tag != "br" and not is_hidden:
            self._has_pending_break = True

    def data(self, text: str) -> None:
        is_hidden, is_preformatted = self._states[-1]
        if is_hidden:
            return
        for index, line in enumerate(text.split("\n") if is_preformatted else [_WHITESPACE.sub(" ", text)]):
            if index:
                self._end_line()
            if line.strip():
                if self._has_pending_break and self._has_text:
                    self._end_line()
                self._fragments += [_CELL_SEPARATOR * (self._is_cell_start and self._has_text), self._marker]
                self._has_text, self._is_cell_start, self._has_pending_break, self._marker = True, False, False, ""
            self._fragments.append(line)

    def close(self) -> str:
        self._end_line()
        return re.sub(r"\n{3,}", "\n\n", "\n".join(self._lines)).strip()


def has_html_markup(text: str) -> bool:
    return "<" in text and bool(_MARKUP.search(text))


def convert_html(html: str, *, is_document: bool) -> str:
    """Text with a few tags in it keeps its line breaks, which in a whole document are only whitespace."""
    is_fragment = not is_document and not _DOCUMENT_START.match(html)
    if is_fragment:
        html = _LITERAL_BRACKET.sub("&lt;", re.sub(r"(?i)(<br ?/?>) *\n", r"\1", html))
    parser = etree.HTMLParser(target=_TextBuilder(is_fragment), encoding="utf-8", huge_tree=True)
    parser.feed(f"{html} ".encode(errors="replace"))
    return str(parser.close())
