"""Applies one addition's disease entries to those of an index."""

from msgspec.structs import replace

from tocsin_models.diagnosis.catalogue import Disease, read_annotations

_ORPHA_PREFIX = "ORPHA:"
_MIN_RELEASE_COVERAGE = 0.9
"""The fraction of the HPO annotations' Orphanet diseases that a complete release has."""
_MAX_MISSING_CHILD_FRACTION = 0.002
"""The complete release of December 2026 has no packet for 7 of the entries that it lists as children."""


class Packet(Disease, frozen=True):
    """An ORPHApacket. The format has no status: a release just omits the entries that are no longer in use."""

    children: tuple[str, ...] = ()
    may_be_heading: bool = False
    """True for a group with no type, definition or phenotypes."""


def _parse_code(disease_id: str) -> int:
    return int(disease_id.removeprefix(_ORPHA_PREFIX))


class DiseaseUpdater:
    def __init__(self, diseases: dict[str, Disease]) -> None:
        """`diseases` is updated in place."""
        self._diseases = diseases
        self._added_ids, self._packet_ids, self._child_ids = set[str](), set[str](), set[str]()

    def add_entry(self, entry: Disease) -> None:
        existing_disease, is_omitted = self._diseases.get(entry.id), False
        self._added_ids.add(entry.id)
        if isinstance(entry, Packet):
            self._packet_ids.add(entry.id)
            self._child_ids.update(entry.children)
            is_omitted = entry.may_be_heading and (existing_disease is None or existing_disease.is_omitted)
        merged_disease = (existing_disease or Disease(entry.id)).merge_entry(entry)
        self._diseases[entry.id] = replace(merged_disease, is_omitted=is_omitted)

    def omit_unlisted_diseases(self) -> int:
        """If the added packets are a complete release, exclude the older codes that it omits. Returns their count."""
        missing_child_count = len(self._child_ids - self._packet_ids)
        if not self._packet_ids or missing_child_count > _MAX_MISSING_CHILD_FRACTION * len(self._child_ids):
            return 0
        annotated_ids = {disease_id for disease_id in read_annotations()[0] if disease_id.startswith(_ORPHA_PREFIX)}
        if len(annotated_ids & self._packet_ids) < _MIN_RELEASE_COVERAGE * len(annotated_ids):
            return 0
        # Codes are assigned in ascending order, so a higher one is newer than the release.
        max_code, omitted_count = max(map(_parse_code, self._packet_ids)), 0
        for disease_id in sorted((annotated_ids | self._diseases.keys()) - self._added_ids - self._child_ids):
            disease = self._diseases.get(disease_id, Disease(disease_id))
            if _parse_code(disease_id) < max_code and not (disease.is_withdrawn or disease.is_omitted):
                self._diseases[disease_id] = replace(disease, is_omitted=True)
                omitted_count += 1
        return omitted_count
