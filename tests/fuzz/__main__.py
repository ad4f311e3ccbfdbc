"""`python -m tests.fuzz tokenizer|framing [libFuzzer options]`. The corpus and crash inputs go to .cache/fuzz."""

import logging
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(
    include=[
        "tocsin.adapters.hl7",
        "tocsin.pipeline.intake",
        "tocsin.domain",
        "tocsin.config.senders",
        "tocsin.config.code_map",
    ]
):
    from tests.fuzz import targets
    from tocsin.adapters.hl7.framing import frame_message
    from tocsin.common.logging import configure_logging
    from tocsin.tools.demo.scenarios import build_simulated_scenario

_ROOT = Path(__file__).resolve().parents[2]
_, name, *options = sys.argv
corpus = _ROOT / ".cache" / "fuzz" / name
corpus.mkdir(parents=True, exist_ok=True)
public_messages = (path.read_bytes() for path in sorted((_ROOT.parent / "shared" / "data" / "hl7").rglob("*.hl7")))
for index, seed in enumerate((*build_simulated_scenario(1.8e9).hourly_messages[-1], *public_messages)):
    (corpus / f"seed-{index}").write_bytes(b"\x07" + frame_message(seed[:560]) if name == "framing" else seed[:3000])
configure_logging(logging.CRITICAL)
atheris.Setup(
    [name, str(corpus), f"-artifact_prefix={corpus}-", "-timeout=5", "-seed=1", *options],
    getattr(targets, f"fuzz_{name}"),
)
atheris.Fuzz()
