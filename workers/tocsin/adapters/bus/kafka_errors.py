"""Maps kafka-python's exceptions to Tocsin's."""

from collections.abc import Iterator
from contextlib import contextmanager

from kafka.errors import KafkaError

from tocsin.common.errors import UnavailableError


@contextmanager
def translate_errors() -> Iterator[None]:
    try:
        yield
    except KafkaError as error:
        raise UnavailableError(f"Kafka cannot be used ({type(error).__name__})") from None
