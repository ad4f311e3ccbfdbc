import asyncio

import pytest

from tests.fuzz import targets
from tests.support import hl7
from tocsin.adapters.hl7.framing import frame_message

# In UTF-16LE, 下 is 0B 4E and 东 is 1C 4E: they contain the MLLP start and end bytes.
UTF16_MESSAGE = (
    hl7.build_results(0, potassium=7).decode().replace("LAB|GH", "WIDE|下").replace("TEST", "东").encode("utf-16")
)


@pytest.mark.parametrize("chunk", [0, 1, 6, 255])
def test_utf16_character_neither_ends_a_frame_nor_corrupts_the_acknowledgement(chunk):
    targets.fuzz_framing(bytes([chunk]) + frame_message(UTF16_MESSAGE) * 2)
    assert asyncio.run(targets.handle_stream(frame_message(UTF16_MESSAGE) * 2, chunk + 1)) == [([UTF16_MESSAGE], 1)] * 2


def test_fuzz_targets_accept_a_valid_message():
    targets.fuzz_tokenizer(payload := hl7.build_results(0, potassium=7))
    assert asyncio.run(targets.handle_stream(frame_message(payload), 1)) == [([payload], 1)]
