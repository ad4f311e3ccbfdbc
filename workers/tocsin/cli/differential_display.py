"""Terminal output of a differential diagnosis."""

from collections.abc import Sequence

from tocsin.cli.output import print_table
from tocsin_schemas.records import Diagnosis

_EVIDENCE_LABELS = {"finding": "", "related_finding": "Related: ", "words": "Words: "}


def _format_evidence(diagnosis: Diagnosis) -> str:
    texts_by_label = {
        label: [support.text for support in diagnosis.evidence if support.kind == kind]
        for kind, label in _EVIDENCE_LABELS.items()
    }
    texts_by_label["Usual, but denied: "] = [support.text for support in diagnosis.against]
    return "\n".join(label + ", ".join(texts) for label, texts in texts_by_label.items() if texts)


def print_diagnoses(diagnoses: Sequence[Diagnosis], title: str) -> None:
    rows = [
        (
            f"{diagnosis.name}\n{diagnosis.id}",
            f"{diagnosis.score:.1%}",
            _format_evidence(diagnosis),
            "\n".join(support.id or "" for support in diagnosis.evidence if support.kind == "source"),
        )
        for diagnosis in diagnoses
    ]
    print_table(("Disease", "Score", "Evidence", "Sources"), rows, title)
