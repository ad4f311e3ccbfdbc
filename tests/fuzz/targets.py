"""Properties that hold for arbitrary bytes. The tests also run them on the failing inputs that fuzzing found."""

import asyncio
from contextlib import suppress
from typing import cast

from tocsin.adapters.hl7.framing import split_messages
from tocsin.adapters.hl7.listener import FrameHandler, read_frames
from tocsin.common.clock import ArrivalTime
from tocsin.common.errors import InvalidInputError
from tocsin.config.senders import SenderRegistry
from tocsin.config.settings import Limits, Settings, SourceSettings
from tocsin.domain.patients.facts import StoredFact, decode_fact, encode_fact
from tocsin.domain.patients.merge_group import MergeGroup
from tocsin.pipeline.intake.parsing import Origin, parse_hl7

_MAX_MESSAGE_BYTES = 600
_SETTINGS = Settings(sources={"WIDE": SourceSettings(charset="utf-16")}, accept_processing_ids=("P", "T", "D"))
_REGISTRY, _FRAME_HANDLER = (
    SenderRegistry(_SETTINGS),
    FrameHandler(_SETTINGS.model_copy(update={"limits": Limits(message_bytes=_MAX_MESSAGE_BYTES)})),
)


def fuzz_tokenizer(payload: bytes) -> None:
    """Parsing raises no unexpected exception, and the facts survive an encoding round trip and can be folded."""
    entries = parse_hl7(payload, Origin("fuzz", is_bus=True), ArrivalTime(1.8e9), _REGISTRY)
    assert entries
    merge_group = MergeGroup(None)
    for entry in entries:
        assert "failed to read" not in (entry.reason or ""), entry.reason
        # PostgreSQL text accepts neither NUL nor a lone surrogate.
        assert b"\0" not in f"{entry.reason}{entry.sender}".encode()
        for fact in entry.facts:
            assert decode_fact(encode_fact(fact)) == fact
            for name in ("patient", "retired", "accession", "study_uid"):
                assert (
                    b"\0" not in f"{getattr(fact, name, '')}{getattr(getattr(fact, 'heading', ''), name, '')}".encode()
                )
            merge_group.apply_fact(StoredFact(0, 0, "", entry.received, fact))


class _ChunkedReader:
    def __init__(self, stream: bytes, chunk_size: int) -> None:
        self._chunks = (stream[start : start + chunk_size] for start in range(0, len(stream), chunk_size))

    async def read(self, _: int) -> bytes:
        return next(self._chunks, b"")


async def handle_stream(stream: bytes, chunk_size: int) -> list[tuple[list[bytes], int]]:
    """Return the published payloads and the acknowledgement count of each frame, reading `chunk_size` at a time."""
    results = []
    with suppress(InvalidInputError):
        async for frame in read_frames(
            cast(asyncio.StreamReader, _ChunkedReader(stream, chunk_size)), _MAX_MESSAGE_BYTES
        ):
            records, acknowledgements, _ = _FRAME_HANDLER.handle_frame(frame, "127.0.0.1")
            replies = acknowledgements.commit + acknowledgements.application
            for reply in replies:
                assert b"\x0b" not in reply and b"\x1c" not in reply and len(split_messages(reply)) == 1
            assert sum(b"\rMSA|AA" in reply for reply in replies) <= len(records)
            results.append(([record.value for record in records], len(replies)))
    return results


def fuzz_framing(data: bytes) -> None:
    """Chunk size does not affect what is published. Each ACK is one valid frame, and each AA has a record."""
    assert asyncio.run(handle_stream(data[1:], sum(data[:1]) + 1)) == asyncio.run(handle_stream(data[1:], 2**16))
