"""Validation of a patient's notes: total length, language and content."""

import re

from tocsin_models.notes.sentences import STOP_WORDS
from tocsin_schemas.records import MAX_RECORD_CHARACTERS, Note, Status

_SAMPLE_CHARACTERS = 4000
_WORD = re.compile(r"[^\W\d_]+")
_NON_LATIN = re.compile(r"[^\x00-\u024f]")
_ENGLISH_STOP_WORDS = STOP_WORDS - {
    "a",
    "no",
    "in",
    "an",
    "as",
    "on",
    "so",
    "per",
    "do",
    "to",
    "was",
    "patient",
    "is",
    "also",
}
# Stop words of Spanish, Portuguese, Italian, French, German, Dutch, Swedish, Polish and Turkish.
_NON_ENGLISH_STOP_WORDS = frozenset(
    """el los las del que con por una sin para paciente y não com uma em sem dos della di che senza è paziente il
    le les des une est avec sans pour et du aucun pas der das und mit ist nicht kein keine eine ein von bei hat
    het een geen van en och är inte med på nie się jest oraz ve bir ile de la""".split()  # noqa: SIM905
)


def is_english(text: str) -> bool:
    """Return True unless `text` has evidence of another language, since terse notes have few English stop words."""
    words = _WORD.findall(text[:_SAMPLE_CHARACTERS].lower())
    non_english_words = [word for word in words if word in _NON_ENGLISH_STOP_WORDS]
    if len(set(non_english_words) - {"de", "la"}) >= 2 and len(non_english_words) > max(
        sum(word in _ENGLISH_STOP_WORDS for word in words), len(words) / 12
    ):
        return False
    letters = "".join(words)
    return len(_NON_LATIN.findall(letters)) <= len(letters) / 3


def validate_notes(notes: list[Note]) -> tuple[dict[str, Status], Status]:
    """Return the notes to skip, with their reasons, and the overall status.

    Non-English notes are skipped because their negations would not be detected.
    """
    if sum(len(note.text) for note in notes) > MAX_RECORD_CHARACTERS:
        return {}, "too_long"
    skipped: dict[str, Status] = {note.name: "not_english" for note in notes if not is_english(note.text)}
    if any(note.name not in skipped and (note.observed or _WORD.search(note.text)) for note in notes):
        return skipped, "ok"
    return skipped, "not_english" if skipped else "empty"
