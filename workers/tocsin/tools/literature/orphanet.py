"""Parses Orphanet diseases from Orphadata products, ORPHApackets and table rows."""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from xml.etree.ElementTree import Element, SubElement

from msgspec.structs import asdict, replace

from tocsin_models.common.csv_columns import parse_list
from tocsin_models.diagnosis.catalogue import Disease
from tocsin_models.diagnosis.disease_updates import Packet

_FREQUENCIES = {
    "Obligate": 1,
    "Always present": 1,
    "Very frequent": 0.9,
    "Frequent": 0.55,
    "Occasional": 0.17,
    "Very rare": 0.025,
    "Excluded": 0,
}
_WITHDRAWN = re.compile(r"OBSOLETE:|MOVED TO|NON RARE IN EUROPE:")
_INACTIVE_FLAGS = {"16", "32", "256", "1024", "8192"}
"""Obsolete, non-rare in Europe, deprecated, obsolete with resources, and inactive."""
_EMPTY_VALUE = "neant"
_Pairs = Iterable[tuple[str, str | None]]


def _build_disease(
    code: str,
    name: str,
    disorder_type: str,
    synonyms: Iterable[str],
    definition: str,
    omim: _Pairs,
    phenotypes: _Pairs,
    onsets: Iterable[str],
) -> Disease:
    if not (code_match := re.fullmatch(r"(?:ORPHA:? ?)?(\d+)", code.strip(), re.IGNORECASE)):
        raise ValueError("a disease has no ORPHA code, such as ORPHA:558")
    relations = {f"OMIM:{key.removeprefix('OMIM:')}": (relation or "").partition(" ")[0] for key, relation in omim}
    return Disease(
        f"ORPHA:{code_match[1]}",
        name.strip(),
        tuple(synonyms),
        re.sub(r"</?\w+/?>", "", definition),
        tuple(key for key, relation in relations.items() if relation == "E"),
        tuple(key for key, relation in relations.items() if relation in ("BTNT", "NTBT")),
        {term: _FREQUENCIES.get((frequency or "").partition(" (")[0], 0.55) for term, frequency in phenotypes},
        tuple(onsets),
        disorder_type == "Category" or bool(_WITHDRAWN.match(name)),
    )


def _find_text(element: Element, *paths: str) -> str:
    """Return the text at the first of `paths` that has any. Orphadata renamed many elements in December 2026."""
    return next(filter(None, map(element.findtext, paths)), "").strip()


def _find_replacement(disorder: Element) -> str:
    """An association is listed under both of its disorders, and only the other one's code is given."""
    for association in disorder.iterfind("DisorderDisorderAssociationList/DisorderDisorderAssociation"):
        is_move = _find_text(association, "DisorderDisorderAssociationType/Name", "Type/Name") == "Moved to"
        if is_move and (code := _find_text(association, "TargetDisorder/OrphaCode")):
            return f"ORPHA:{code}"
    return ""


def parse_orphadata_disorder(disorder: Element) -> Iterator[Disease]:
    """Yield a partial disease. Products 1 (names, mappings), 4 (phenotypes) and 9 (onset) each set some fields."""
    if (name := disorder.find("Name")) is not None and name.get("lang", "en") != "en":
        raise ValueError("it is not Orphadata's English edition, whose files begin with en_")
    references = (
        item
        for path in ("ExternalReferenceList/*", "DisorderExternalReferenceSourceAssociationList/*")
        for item in disorder.iterfind(path)
        if _find_text(item, "Source", "ExternalReferenceSource/Source") == "OMIM"
    )
    relation_paths = ("DisorderMappingRelation/Name", "DisorderMappingProximityRelationship/Name")
    associations = disorder.iterfind("HPODisorderAssociationList/HPODisorderAssociation")
    disease = _build_disease(
        disorder.findtext("OrphaCode", ""),
        disorder.findtext("Name", ""),
        disorder.findtext("DisorderType/Name", ""),
        (item.text or "" for item in disorder.iterfind("SynonymList/Synonym")),
        _find_text(disorder, ".//TextSection/Contents"),
        ((_find_text(item, "Reference"), _find_text(item, *relation_paths)) for item in references),
        ((item.findtext("HPO/HPOId", ""), item.findtext("HPOFrequency/Name")) for item in associations),
        (item.text or "" for item in disorder.iterfind("AverageAgeOfOnsetList/AverageAgeOfOnset/Name")),
    )
    flags = {flag.text for flag in disorder.iterfind("DisorderFlagList/DisorderFlag/Value")}
    replacement = _find_replacement(disorder)
    is_inactive = bool(flags & _INACTIVE_FLAGS or replacement) or _find_text(disorder, "Active") == "false"
    yield replace(disease, is_withdrawn=disease.is_withdrawn or is_inactive, moved_to=replacement)


def _convert_to_element(element: Element, value: Any) -> Element:
    """Fill `element` from its form in Orphadata's JSON editions, and return it."""
    if not isinstance(value, dict):
        element.text = str(value or "")
        return element
    element.text = value.get("label")
    element.set("lang", value.get("lang", "en"))
    for tag, children in value.items():
        for child in children if isinstance(children, list) else [children]:
            _convert_to_element(SubElement(element, tag), child)
    return element


def _list_items(value: Any, key: str) -> list[Any]:
    """Return the items of a JSON list, in each shape that Orphanet has published.

    An item may be wrapped in an object with `key`, a single item may replace its list, and "neant" means empty.
    """
    if isinstance(value, list):
        return [item for member in value for item in _list_items(member, key)]
    if isinstance(value, dict) and key in value:
        return _list_items(value[key], key)
    return [value] if value and value != _EMPTY_VALUE else []


def _parse_orphapacket(packet: dict[str, Any]) -> Packet:
    def list_items(key: str) -> list[Any]:
        return _list_items(packet.get(f"{key}s", packet.get(key)), key)

    definitions = (
        item.get("Contents") or ""
        for item in list_items("TextSection")
        if "Contents" in item and item.get("TextSectionType", "Definition") == "Definition"
    )
    references = (item for item in list_items("ExternalReference") if item["Source"] == "OMIM")
    disorder_type = next(iter(_list_items(packet.get("DisorderType"), "value")), "")
    disease = _build_disease(
        str(packet["ORPHAcode"]),
        packet["Label"],
        disorder_type,
        list_items("Synonym"),
        next(definitions, ""),
        ((item["Reference"], item.get("DisorderMappingRelation")) for item in references),
        ((item["HPOId"], item.get("HPOFrequency")) for item in list_items("Phenotype")),
        _list_items(list_items("AverageAgeOfOnset"), "value"),
    )
    is_untyped_group = not disorder_type and packet.get("DisorderGroup") == "Group of disorders"
    return Packet(
        **asdict(disease),
        children=tuple(f"ORPHA:{child['ORPHAcode']}" for child in _list_items(packet.get("Children"), "Child")),
        may_be_heading=is_untyped_group and not (disease.definition or disease.phenotypes),
    )


def parse_json_document(document: dict[str, Any]) -> Iterator[Disease]:
    """Parse an ORPHApacket, or Orphadata's product 1. Another document raises KeyError, TypeError or AttributeError."""
    if "Orphapacket" in document:
        yield _parse_orphapacket(document["Orphapacket"])
        return
    disorder_lists = _list_items(document.get("NJDBOR") or document["JDBOR"], "DisorderList")
    for disorder in _list_items(disorder_lists, "Disorder"):
        yield from parse_orphadata_disorder(_convert_to_element(Element("Disorder"), disorder))


def split_list_cell(cell: Any) -> list[Any]:
    """Return `cell` as a list. A string is JSON, or is split at each `|`."""
    return parse_list(cell) if isinstance(cell, str) else list(cell or ())


def parse_disease_row(row: dict[str, Any]) -> Disease:
    def read_pairs(column: str, detail_key: str, default_detail: str) -> _Pairs:
        return (
            (item, default_detail) if isinstance(item, str) else (item["id"], item.get(detail_key))
            for item in split_list_cell(row.get(column))
        )

    return _build_disease(
        str(row["orpha_id"] or ""),
        row["name"] or "",
        row.get("type") or "",
        split_list_cell(row.get("synonyms")),
        row.get("definition") or "",
        read_pairs("omim", "relation", "E"),
        read_pairs("phenotypes", "frequency", "Frequent"),
        split_list_cell(row.get("onset")),
    )
