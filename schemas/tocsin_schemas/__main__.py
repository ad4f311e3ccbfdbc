"""Writes the JSON Schemas: `python -m tocsin_schemas schemas/json`."""

import json
import sys
from pathlib import Path

from tocsin_schemas.events import PUBLISHED_SCHEMAS

for name, model in PUBLISHED_SCHEMAS.items():
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **model.model_json_schema()}
    Path(sys.argv[1], f"{name}.v1.json").write_text(json.dumps(schema, indent=2) + "\n")
