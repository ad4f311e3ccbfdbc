"""Reads the reports of Open-i's Indiana University collection."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, fromstring

import pyarrow as pa

from tocsin.common.errors import SetupError
from tocsin.tools.datasets.download import iterate_contents
from tocsin.tools.datasets.table import Dataset, Row, assign_split

_SECTIONS = ("FINDINGS", "IMPRESSION")
# Training reads a column named `labels`, so the codes have another name.
_COLUMNS = {"report": pa.string(), "mesh_headings": pa.list_(pa.string())}


def _parse_report(root: Element) -> Iterator[tuple[str, Row]]:
    """Yield the file name and the row of each image. The collection has one report for each patient."""
    sections = {element.get("Label"): (element.text or "").strip() for element in root.iter("AbstractText")}
    report = "\n".join(f"{name}: {sections[name]}" for name in _SECTIONS if sections.get(name))
    if not report or (identifier := root.find("uId")) is None:
        return
    patient_id = "openi-" + identifier.get("id", "").removeprefix("CXR")
    # A code is a heading and its qualifiers, such as "Opacity/lung/base".
    headings = {(code.text or "").partition("/")[0].strip() for code in root.iterfind("MeSH/major")} - {"", "normal"}
    for image in root.iter("parentImage"):
        yield (
            f"{image.get('id')}.png",
            {
                "id": image.get("id"),
                "patient_id": patient_id,
                "split": assign_split(patient_id),
                "view": "frontal",
                "report": report,
                "mesh_headings": sorted(headings),
            },
        )


def read_openi_dataset(files: Sequence[Path]) -> Dataset:
    """A report with neither findings nor an impression is left out."""
    rows: dict[str, Row] = {}
    for name, content in iterate_contents(files, lambda name: name.endswith(".xml")):
        try:
            rows.update(_parse_report(fromstring(content)))
        except ParseError as error:
            raise SetupError(f"the report {name} is not valid XML: {error}") from None
    if not rows:
        raise SetupError("the download has no reports: add NLMCXR_reports.tgz")
    return Dataset(rows, _COLUMNS)
