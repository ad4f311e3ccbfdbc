"""Finds the specimen of each order, in SPM, OBR-15, an OBX for the specimen type, or the name of a blood gas order."""

import re
from collections import defaultdict
from collections.abc import Iterator

from tocsin.adapters.hl7.tokenizer import MAX_VALUE_LENGTH, Message, Segment
from tocsin.domain.measurements.specimens import Specimen, classify_specimen

_SPECIMEN_TYPE_CODES = ("66746-9", "31208-2")
_SPECIMEN_TYPE_TEXT = re.compile(r"(?:specimen|sample|blood) ?(?:type|source)", re.I)
_BLOOD_GAS_ORDER = re.compile(r"gas|\b[avc]bg\b", re.I)
_MIN_WORD_LENGTH = 4


def group_specimen_segments(segments: list[Segment]) -> dict[int, list[Segment]]:
    """Return the SPM segments of each OBR, keyed by its `id`. They follow it in an ORU, and precede it in an OUL."""
    relevant = [segment for segment in segments if segment[0] in ("SPM", "OBR")]
    is_specimen_first = bool(relevant) and relevant[0][0] == "SPM"
    spms_by_obr = defaultdict(list)
    latest_leader: Segment = []
    for segment in relevant:
        if (segment[0] == "SPM") == is_specimen_first:
            latest_leader = segment
        elif is_specimen_first:
            spms_by_obr[id(segment)].append(latest_leader)
        else:
            spms_by_obr[id(latest_leader)].append(segment)
    return spms_by_obr


def _read_descriptions(message: Message, segment: Segment, *fields: int) -> Iterator[str]:
    """Yield the code of the first of `fields`, and the texts of all. Other short codes are from other tables."""
    yield message.get_value(segment, fields[0])
    for field in fields:
        for component in message.get_components(segment, field)[:6]:
            texts = (message.get_component([component], 1, position) for position in (1, 2))
            yield from (text[:MAX_VALUE_LENGTH] for text in texts if len(text) >= _MIN_WORD_LENGTH)


def _is_specimen_type(message: Message, obx: Segment) -> bool:
    code, text = message.get_value(obx, 3), message.get_value(obx, 3, 2)
    return code in _SPECIMEN_TYPE_CODES or bool(_SPECIMEN_TYPE_TEXT.match(text or code))


def read_specimen(message: Message, obr: Segment, spms: list[Segment], obx_segments: list[Segment]) -> Specimen | None:
    """Return the specimen of the order that has the segments `obr`, `spms` and `obx_segments`."""
    stated = {classify_specimen(*_read_descriptions(message, spm, 4, 5, 8)) for spm in spms} - {None}
    if len(stated) > 1:
        # Such as the urine and serum of a clearance. No field says which result is from which.
        return Specimen.BLOOD
    candidates = [*stated, classify_specimen(*_read_descriptions(message, obr, 15)) if any(obr[15:16]) else None]
    type_segments = (obx for obx in obx_segments if obx[2:3] != ["NM"] and _is_specimen_type(message, obx))
    candidates += [classify_specimen(*_read_descriptions(message, obx, 5)) for obx in type_segments]
    service = " ".join(message.get_components(obr, 4)[:2])[:MAX_VALUE_LENGTH]
    if _BLOOD_GAS_ORDER.search(service) and (named := classify_specimen(service)) is not Specimen.OTHER:
        candidates.append(named)
    specific = (specimen for specimen in candidates if specimen not in (None, Specimen.BLOOD))
    return next(specific, Specimen.BLOOD if any(candidates) else None)
