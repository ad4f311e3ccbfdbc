"""Validates CDS Hooks responses against HL7's logical models, from its FHIR Tooling Extensions package (CC0)."""

import json
import shutil
import tarfile
from collections import defaultdict
from functools import cache

import jsonschema

from deploy.local.service import download_once, run_command
from tests.support.services import skip_or_fail

_PACKAGE = "hl7.fhir.uv.tools.r4@1.1.0"
_TEXT = {"type": "string", "minLength": 1}
_TYPE_SCHEMAS = {
    **dict.fromkeys(("string", "markdown", "code"), _TEXT),
    "uuid": {"type": "string", "format": "uuid"},
    "url": {"type": "string", "pattern": r"^https?://\S+$"},
    "CDSHooksExtensions": {"type": "object", "minProperties": 1},
}
# The specification's text and its OpenAPI file have these rules. The models lack them, and call `critical` `error`.
_CORRECTIONS = {
    "CDSHooksResponse": {"required": ["cards"]},
    "CDSHooksResponse.cards": {"required": ["summary", "indicator", "source"]},
    "CDSHooksResponse.cards.summary": {"maxLength": 139},
    "CDSHooksResponse.cards.indicator": {"enum": ["info", "warning", "critical"]},
    "CDSHooksResponse.cards.links": {"required": ["label", "url", "type"]},
}


def _download_package(directory):
    if not shutil.which("npm"):
        skip_or_fail("npm is not installed: apt-get install npm")
    directory.mkdir(exist_ok=True)
    archive_name = run_command(["npm", "pack", "--silent", _PACKAGE], cwd=directory).strip()
    with tarfile.open(directory / archive_name) as archive:
        archive.extractall(directory, filter="data")


def _load_resource(name):
    return json.loads((download_once("fhir-tools", _download_package) / "package" / f"{name}.json").read_bytes())


def _convert_element(element, children_by_path):
    children = {child["path"].rpartition(".")[2]: child for child in children_by_path[element["path"]]}
    if list(children) == ["key", "value"]:
        return {"type": "object", "minProperties": 1, "additionalProperties": _TEXT}
    if children:
        schema = {
            "type": "object",
            "properties": {name: _convert_element(child, children_by_path) for name, child in children.items()},
            "required": [name for name, child in children.items() if child["min"]],
            "additionalProperties": False,
        }
    elif value_set := element.get("binding", {}).get("valueSet"):
        concepts = _load_resource(f"CodeSystem-{value_set.rpartition('/')[2]}")["concept"]
        schema = {"enum": [concept["code"] for concept in concepts]}
    else:
        # The remaining types occur only in suggestions and codings, which Tocsin does not send.
        type_code = element.get("type", [{"code": ""}])[0]["code"]
        schema = dict(_TYPE_SCHEMAS.get(type_code.rpartition("/")[2], {"not": {}}))
    schema |= _CORRECTIONS.get(element["path"], {})
    if element["max"] == "*" and "." in element["path"]:
        return {"type": "array", "items": schema, "minItems": 0 if element["path"].endswith(".cards") else 1}
    return schema


@cache
def create_validator(model_name):
    root, *elements = _load_resource(f"StructureDefinition-{model_name}")["snapshot"]["element"]
    children_by_path = defaultdict(list)
    for element in elements:
        children_by_path[element["path"].rpartition(".")[0]].append(element)
    schema = _convert_element(root, children_by_path)
    return jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())


def parse_response(response, model_name="CDSHooksResponse"):
    create_validator(model_name).validate(response.json())
    return response.json()
