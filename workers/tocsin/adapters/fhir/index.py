"""The latest version of each resource by name: a write-through cache over the `fhir_resources` table."""

import hashlib
from collections.abc import Callable, Collection, Iterable
from itertools import batched

import msgspec
from msgspec import Struct

from tocsin.adapters.fhir.resources import AnyResource
from tocsin.domain.measurements.specimens import Specimen
from tocsin.store.fhir_resources import ResourceRow

Name = tuple[str, ...]
"""A namespace, a resource type, and an id or an identifier."""
BodyLoader = Callable[[Collection[bytes]], dict[bytes, bytes]]

_LOAD_BATCH_SIZE = 2000
_MAX_DIGESTS = 256


class VisitState(Struct, frozen=True, omit_defaults=True):
    """What the earlier versions of an Encounter have reported."""

    is_inpatient: bool = False
    has_ended: bool = False
    is_cancelled: bool = False
    location: str | None = None
    location_time: float | None = None


class Record(Struct, frozen=True, omit_defaults=True, gc=False):
    resource: AnyResource | None = None
    """None marks a name that was referred to before its Patient arrived."""
    base: str = ""
    patient: str = ""
    digests: tuple[bytes, ...] = ()
    """Of this version and the earlier ones."""
    updated: float | None = None
    """When the sender's clock says that this version was sent or stored."""
    sent: float | None = None
    """The time that orders this version's facts. A later version's facts get a later one."""
    order: str = ""
    """The `order` of an Observation's values, or the id of a document."""
    observed: float | None = None
    specimen: Specimen | None = None
    is_revision: bool = False
    """Whether this version corrects, cancels or withdraws a result."""
    is_provisional: bool = False
    """Whether `patient` was made from a resource id, because the Patient had not arrived."""
    visit: VisitState | None = None
    is_alias: bool = False
    """For a Patient's name: whether its provisional key has been merged into `patient`."""
    conflicts: tuple[str, ...] = ()
    """For a Patient's name: the keys of other patients that have used it. It is ambiguous while there are any."""
    merges: tuple[tuple[str, str], ...] = ()
    """The surviving and the retired key of each Patient.link."""


def append_digest(previous: Record | None, digest: bytes) -> tuple[bytes, ...]:
    return (*(previous.digests if previous else ()), digest)[-_MAX_DIGESTS:]


def _hash_name(name: Name) -> bytes:
    return hashlib.sha256("\n".join(name).encode()).digest()[:16]


_encode_record = msgspec.msgpack.Encoder().encode
_decode_record = msgspec.msgpack.Decoder(Record).decode


class ResourceIndex:
    """Never writes to the database: `put` returns a row, which is stored in its input's transaction.

    It does not see other workers' later writes, so use one instance for one batch.
    """

    def __init__(self, load_bodies: BodyLoader | None = None) -> None:
        self._load_bodies = load_bodies
        self._records: dict[Name, Record | None] = {}

    def prefetch(self, names: Iterable[Name]) -> None:
        if self._load_bodies is None:
            return
        for batch in batched({name for name in names if name not in self._records}, _LOAD_BATCH_SIZE):
            keys = list(map(_hash_name, batch))
            bodies = self._load_bodies(keys)
            for name, key in zip(batch, keys, strict=True):
                self._records[name] = _decode_record(bodies[key]) if key in bodies else None

    def get(self, name: Name) -> Record | None:
        if name not in self._records:
            self.prefetch([name])
        return self._records.get(name)

    def put(self, name: Name, record: Record, received: float | None = None) -> ResourceRow:
        """With `received`, the row expires with the messages of that time."""
        self._records[name] = record
        return ResourceRow(_hash_name(name), record.patient, received, _encode_record(record))
