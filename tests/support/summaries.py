"""Summaries of notes that are given as strings."""

from tocsin_models.common.config import ModelSources
from tocsin_models.summary.model import SummaryModel
from tocsin_schemas.records import Note, SummaryRequest

MODEL = SummaryModel(ModelSources())


def summarize_texts(*texts, **request):
    notes = [Note(name=str(index), text=text) for index, text in enumerate(texts)]
    return MODEL.summarize(SummaryRequest(notes=notes, **request))


def get_line_texts(summary, kind=None):
    return [line.text for line in summary.lines if kind in (None, line.kind)]


def get_current_text(*texts, **request):
    """Return the lines that are not marked, with no word limit."""
    lines = summarize_texts(*texts, **{"words": 5000} | request).lines
    return "\n".join(line.text for line in lines if not line.is_superseded and not line.conflict)
