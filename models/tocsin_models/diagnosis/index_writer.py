"""Adds entries to an index. Only new publications are mined, unless disease names have changed."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock
from rich.progress import track

from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.progress import STDERR
from tocsin_models.common.sparse import load_arrays, save_arrays
from tocsin_models.diagnosis.bundle import DESCRIPTIONS_PATH
from tocsin_models.diagnosis.catalogue import Catalogue, Disease, merge_diseases, read_bundled_diseases
from tocsin_models.diagnosis.disease_updates import DiseaseUpdater
from tocsin_models.diagnosis.index import LiteratureIndex, Manifest, compute_digest, get_builder_version
from tocsin_models.diagnosis.mining import MinedFeatures, MinedSegment, Publication, mine_publications
from tocsin_models.diagnosis.search_data_builder import build_search_data

_SEGMENT_SIZE = 10_000
_MAX_TEXT_CHARACTERS = 30_000
_MAX_ID_BYTES, _MAX_TITLE_BYTES = 100, 160
_SCHEMA = pa.schema(zip(Publication._fields, (pa.string(),) * 3 + (pa.list_(pa.string()), pa.bool_()), strict=True))


@contextmanager
def _write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial") as temporary_directory:
        yield Path(temporary_directory, path.name)
        Path(temporary_directory, path.name).replace(path)


def _store_content(directory: Path, content: bytes, suffix: str) -> str:
    with _write_atomically(directory / "stored" / (name := compute_digest(content) + suffix)) as path:
        path.write_bytes(content)
    return name


def encode_segment(publications: Sequence[Publication], compression_level: int | None = None) -> bytes:
    rows = [publication._asdict() | {"text": publication.text[:_MAX_TEXT_CHARACTERS]} for publication in publications]
    table, buffer = pa.Table.from_pylist(rows, _SCHEMA), pa.BufferOutputStream()
    pq.write_table(table, buffer, compression="zstd", compression_level=compression_level)
    return bytes(buffer.getvalue())


def read_diseases(directory: Path, manifest: Manifest) -> dict[str, Disease]:
    """Return the bundled diseases, updated with the stored ones."""
    content = (directory / "stored" / manifest.diseases).read_bytes() if manifest.diseases else b"{}"
    return merge_diseases(read_bundled_diseases(), msgspec.json.decode(content, type=dict[str, Disease]))


def _store_diseases(directory: Path, diseases: dict[str, Disease]) -> str:
    """Omit the entries that equal the bundled ones, so that a later version of the bundle applies to them."""
    bundled_diseases = read_bundled_diseases()
    changed_diseases = {key: disease for key, disease in diseases.items() if disease != bundled_diseases.get(key)}
    return _store_content(directory, msgspec.json.encode(changed_diseases), ".json")


def _mine_segment(segment_path: Path, output_directory: Path, catalogue: Catalogue) -> None:
    publications = [Publication(**row) for row in pq.read_table(segment_path).to_pylist()]
    mined = mine_publications(publications, catalogue)
    matched_publications = [publications[row] for row in mined.rows]
    labels = {
        "ids": np.array([publication.id.encode()[:_MAX_ID_BYTES] for publication in matched_publications], bytes),
        "titles": np.array(
            [
                " ".join((publication.headline or publication.text)[:400].split()).encode()[:_MAX_TITLE_BYTES]
                for publication in matched_publications
            ],
            bytes,
        ),
        "is_description": np.array([publication.is_description for publication in matched_publications], bool),
    }
    with _write_atomically(output_directory) as path:
        save_arrays(path, mined._asdict() | labels)


def load_segments(
    directory: Path, segments: Sequence[str], catalogue: Catalogue
) -> tuple[dict[str, MinedSegment], int]:
    """Return the mined segments by directory name under `derived`, and the count of distinct publication ids.

    Segments that have not been mined with this `catalogue` are mined first. The bundled descriptions are the oldest
    segment, so they are returned last, and are not counted.
    """
    catalogue_digest = compute_digest(
        get_builder_version().encode(),
        *(array.tobytes() for array in catalogue.name_matcher),
        msgspec.json.encode(catalogue.disease_indices),
        *(f"{disease_id} {index}".encode() for disease_id, (_, index) in catalogue.moved_diseases.items()),
    )
    mined_segments, seen_ids, publication_count = {}, set[str](), 0
    paths = [*(directory / "stored" / segment for segment in segments[::-1]), DESCRIPTIONS_PATH]
    for path in track(paths, "Mining", console=STDERR, transient=True):
        if not (mined_directory := directory / "derived" / f"{path.stem}-{catalogue_digest}").exists():
            _mine_segment(path, mined_directory, catalogue)
        ids = pq.read_table(path, columns=["id"])["id"].to_pylist()
        is_latest = np.zeros(len(ids), bool)
        last_rows = dict(zip(ids, range(len(ids)), strict=True))
        is_latest[[row for publication_id, row in last_rows.items() if publication_id not in seen_ids]] = True
        seen_ids.update(ids)
        publication_count += int(is_latest.sum()) if path != DESCRIPTIONS_PATH else 0
        arrays = load_arrays(mined_directory)
        is_effective, is_description = is_latest[arrays["rows"]], arrays["is_description"]
        mined = MinedFeatures(*(arrays[name] for name in MinedFeatures._fields))
        mined_segments[mined_directory.name] = MinedSegment(
            mined, is_effective & ~is_description, is_effective & is_description, arrays["ids"], arrays["titles"]
        )
    return mined_segments, publication_count


def _delete_unreferenced_files(directory: Path, referenced_names: set[str]) -> None:
    for path in (*directory.glob("stored/*"), *directory.glob("derived/*")):
        if path.name not in referenced_names:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def add_entries(index: LiteratureIndex, entries: Iterable[Disease | Publication]) -> tuple[Manifest, Counter[str]]:
    """Add `entries` atomically. An entry replaces an existing entry with the same id."""
    directory, counts = index.directory, Counter[str]()
    directory.mkdir(parents=True, exist_ok=True)
    if not index.read_manifest() and {path.name for path in directory.iterdir()} - {"index.lock", "stored", "derived"}:
        raise ModelInputError(f"{directory} contains other files; specify an empty directory for the index")
    with FileLock(directory / "index.lock"):
        for subdirectory in ("stored", "derived"):
            (directory / subdirectory).mkdir(exist_ok=True)
        previous_manifest = index.read_manifest() or Manifest()
        diseases = read_diseases(directory, previous_manifest)
        segments = list(previous_manifest.segments)
        stream, updater = iter(entries), DiseaseUpdater(diseases)
        while batch := list(islice(stream, _SEGMENT_SIZE)):
            for entry in batch:
                counts["diseases_read" if isinstance(entry, Disease) else "publications_read"] += 1
                if isinstance(entry, Disease):
                    updater.add_entry(entry)
            if publications := [entry for entry in batch if isinstance(entry, Publication)]:
                name = _store_content(directory, encode_segment(publications), ".parquet")
                segments = [*(segment for segment in segments if segment != name), name]
        counts["diseases_retired"] = updater.omit_unlisted_diseases()
        diseases_filename = _store_diseases(directory, diseases)
        catalogue = Catalogue(diseases)
        mined_segments, counts["publications"] = load_segments(directory, segments, catalogue)
        counts["about_a_known_disease"] = sum(
            int((segment.is_case | segment.is_description).sum()) for segment in list(mined_segments.values())[:-1]
        )
        counts["diseases"] = len(catalogue.diseases)
        version_inputs = (get_builder_version(), diseases_filename, *segments)
        name = f"diagnosis-{compute_digest(*map(str.encode, version_inputs))}"
        if not (directory / "derived" / name).exists():
            with _write_atomically(directory / "derived" / name) as path:
                build_search_data(catalogue, list(mined_segments.values()), name).save(path)
        manifest = Manifest(
            segments=tuple(segments), diseases=diseases_filename, made_by=get_builder_version(), knowledge=name
        )
        with _write_atomically(directory / "index.json") as path:
            path.write_bytes(msgspec.json.encode(manifest))
        # Retain the previous search data, which a concurrent reader may still be opening.
        _delete_unreferenced_files(
            directory, {*segments, diseases_filename, *mined_segments, name, previous_manifest.knowledge}
        )
    return manifest, counts
