"""The two summarizers that `tocsin eval summary-safety` can measure: this installation's, and another's command."""

import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from tocsin.common.errors import SetupError
from tocsin.config.summary import SummarySettings
from tocsin_models.summary.model import SummaryModel
from tocsin_models.summary.safety.evaluation import Setting
from tocsin_models.summary.safety.records import GeneratedRecord
from tocsin_schemas.records import Line, Note, Summary, SummaryRequest


def summarize_in_process(model: SummaryModel, records: Sequence[GeneratedRecord], setting: Setting) -> list[list[Line]]:
    weights = SummarySettings().get_topic_weights(setting.reader)
    notes_by_record = (
        [Note(name=str(index), text=text) for index, text in enumerate(record.notes)] for record in records
    )
    return [
        model.summarize(SummaryRequest(notes=notes, words=setting.words, weights=weights)).lines
        for notes in notes_by_record
    ]


def summarize_with_command(command: str, records: Sequence[GeneratedRecord], setting: Setting) -> list[list[Line]]:
    """Run `command summarize` on the records as files. Raises SetupError."""
    with TemporaryDirectory() as root:
        directories = [Path(root, str(index)) for index in range(len(records))]
        for directory, record in zip(directories, records, strict=True):
            directory.mkdir()
            for index, text in enumerate(record.notes):
                (directory / f"{index}.txt").write_bytes(text.encode())
        options = ["--reader", setting.reader, "--words", str(setting.words), "--json"]
        try:
            output = subprocess.check_output([*shlex.split(command), "summarize", *map(str, directories), *options])
        except (OSError, subprocess.CalledProcessError):
            raise SetupError(f"--command: `{command} summarize` failed") from None
    summaries = [Summary.model_validate_json(row).lines for row in output.splitlines()]
    for citation in (citation for lines in summaries for line in lines for citation in line.citations):
        citation.file = Path(citation.file).stem
    return summaries
