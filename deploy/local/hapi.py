"""HAPI FHIR's R4 validator, from the jars on Maven Central. It uses no network."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from deploy.local.service import copy_maven_dependencies, download_once, run_command

# Without the optimizing compiler, a short-lived JVM uses less CPU time.
_JAVA_OPTIONS = ("-Xmx2G", "-Xms1G", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")


def validate_resources(resources: Sequence[object]) -> dict[int, list[str]]:
    """Return the errors of each invalid resource, by its index. Each call starts a JVM, which takes seconds."""
    jar_directory = download_once("hapi", partial(copy_maven_dependencies, "hapi-pom.xml"))
    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory, "resources.ndjson")
        input_path.write_text("\n".join(map(json.dumps, resources)))
        source_path = Path(__file__).with_name("ValidateFhir.java")
        output = run_command(["java", *_JAVA_OPTIONS, "-cp", f"{jar_directory}/*", source_path, input_path])
    errors = defaultdict(list)
    for line in output.splitlines():
        index, _, message = line.partition("\t")
        errors[int(index)].append(message)
    return dict(errors)
