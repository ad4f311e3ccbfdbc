"""Detects the format of each ICU table from its columns, and pairs events tables with outcomes tables."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from tocsin_models.common.errors import ModelInputError
from tocsin_models.common.parquet import has_columns
from tocsin_models.risk.cohort import Cohort, Head
from tocsin_models.risk.datasets.eicu import read_eicu
from tocsin_models.risk.datasets.events import read_events
from tocsin_models.risk.datasets.physionet import read_physionet_2012, read_physionet_2019
from tocsin_models.risk.labels import DEFAULT_RULE_HEADS, add_rule_labels

_IDENTIFYING_COLUMNS = {
    "2019": {"SepsisLabel"},
    "2012 events": {"RecordID", "Parameter"},
    "2012 outcomes": {"RecordID", "In-hospital_death"},
    "eICU": {"stay_id", "hour", "o2sat"},
    "events": {"stay_id", "name"},
    "outcomes": {"stay_id", "outcome"},
}


def _detect_kind(table: Path) -> str | None:
    return next((kind for kind, columns in _IDENTIFYING_COLUMNS.items() if has_columns(table, columns)), None)


def _find_tables(path: Path) -> Iterator[tuple[str, Path]]:
    """Yield (kind, path). In a directory, skip tables of unknown format, and CSV of a kind that is there as Parquet."""
    if not path.is_dir():
        if (kind := _detect_kind(path)) is None:
            raise ModelInputError(
                f"{path} has the columns of neither an events table nor an outcomes table, "
                'or is neither Parquet nor "CSV UTF-8"'
            )
        yield kind, path
        return
    parquet_kinds = set[str]()
    for table in sorted(path.glob("*.parquet")):
        if kind := _detect_kind(table):
            parquet_kinds.add(kind)
            yield kind, table
    for table in sorted(path.glob("*.[ctp]sv", case_sensitive=False)):
        if (kind := _detect_kind(table)) and kind not in parquet_kinds:
            yield kind, table


def _classify_tables(paths: Sequence[Path]) -> dict[str, Path]:
    """Return the table path for each format."""
    tables_by_kind: dict[str, Path] = {}
    for path in paths:
        for kind, table in _find_tables(path):
            if tables_by_kind.setdefault(kind, table) != table:
                raise ModelInputError(f"{tables_by_kind[kind]} and {table} have the same format; concatenate them")
    for events, outcomes in (("events", "outcomes"), ("2012 events", "2012 outcomes")):
        if (events in tables_by_kind) != (outcomes in tables_by_kind):
            raise ModelInputError(
                f"the tables '{events}' and '{outcomes}' must be given together, but only one was found"
            )
    return tables_by_kind


def list_external_tables(paths: Sequence[Path]) -> list[str]:
    """Return the cohort names of the external validation tables."""
    return [table.stem for kind, table in _classify_tables(paths).items() if kind == "eICU"]


def read_cohorts(
    paths: Sequence[Path], split: str, heads: Sequence[Head] = (), subgroup: str | None = None
) -> list[Cohort]:
    """Read `split` of `paths`. Non-empty `heads` restricts the labels; `subgroup` (hospital=A) filters the stays.

    An external validation table has no splits, and counts as `test`.
    """
    tables, cohorts, rule_heads = _classify_tables(paths), [], heads or DEFAULT_RULE_HEADS
    add_labels = partial(add_rule_labels, labels_ongoing_hours=split == "train")
    if "2019" in tables:
        cohorts.append(add_labels(read_physionet_2019(tables["2019"], split), rule_heads))
    if "2012 events" in tables:
        cohort = read_physionet_2012(tables["2012 events"], tables["2012 outcomes"], split)
        cohorts.append(add_labels(cohort, rule_heads, is_truncated=True))
    if "events" in tables:
        cohort = read_events(tables["events"], tables["outcomes"], split, heads)
        cohorts.append(add_labels(cohort, [head for head in rule_heads if head not in cohort.labels]))
    if "eICU" in tables and split == "test":
        cohorts.append(add_labels(read_eicu(tables["eICU"]), rule_heads))
    for cohort in cohorts if heads else ():
        for head in cohort.labels.keys() - set(heads):
            del cohort.labels[head]
    if not (cohorts := [cohort for cohort in cohorts if cohort.labels]):
        raise ModelInputError(
            "no table labels any of the outcomes; specify a site's outcome with --outcome, as in bleeding.6h"
        )
    if not subgroup:
        return cohorts
    group, _, value = subgroup.partition("=")
    grouped_cohorts = [cohort for cohort in cohorts if group in cohort.groups]
    return [cohort.select_subgroup(group, value) for cohort in grouped_cohorts or cohorts]
