"""Terminal output of `tocsin inspect`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tocsin.cli.output import STDERR, print_json, print_table, track_progress
from tocsin.common.errors import SetupError
from tocsin.config.senders import SenderRegistry
from tocsin.domain.views import View
from tocsin.tools.inspection import inspect_files, parse_unread_view
from tocsin.tools.unread_results import UnreadCode, UnreadSummary, get_examples

_MAX_EXAMPLE_LENGTH = 24


def _format_observation(observation: View) -> str:
    name = observation["name"]
    if observation["value"] is None:
        return f"{name} ({observation['status'].replace('_', ' ')})"
    quantity = f"{observation['comparator'] or ''}{observation['value']:g} {observation['unit']}"
    return f"{name} {observation['label'] or quantity}"


def _format_fact(fact: View) -> str:
    if fact["kind"] == "results":
        return ", ".join(map(_format_observation, fact["observations"])) or "no mapped measurement"
    if fact["kind"] == "document":
        return f"{fact['status']} {'report' if fact['is_report'] else 'note'}, {len(fact['text'])} characters"
    if fact["kind"] == "medications":
        doses = ((item["name"], item["dose"], item["state"].replace("_", " ")) for item in fact["medications"])
        return ", ".join(" ".join(filter(None, parts)) for parts in doses)
    if fact["kind"] == "diagnoses":
        names = (
            f"{item['text'] or item['code']}{'' if item['is_active'] else ' (removed)'}" for item in fact["diagnoses"]
        )
        return f"diagnoses: {', '.join(names) or 'none'}"
    details = map(fact.get, ("location", "retired", "accession", "priority"))
    return " ".join(filter(None, (fact["kind"].replace("_", " "), *details)))


def _build_table_row(view: View) -> tuple[object, ...]:
    location = f"{view['file']} #{view.get('position', view['index'])}"
    if "error" in view:
        return location, "", "", f"error: {view['error']}"
    if view["message_type"] == "DICOM":
        description = (
            f"not scored: {view['out_of_scope']}" if view["out_of_scope"] else " ".join(("chest X-ray", *view["flags"]))
        )
        return location, "DICOM", f"{view['issuer']}/{view['patient_id']}", description
    lines = [_format_fact(fact) for fact in view["facts"]]
    lines += [f"! {notice['measure']} {notice['reason'].replace('_', ' ')}" for notice in view["notices"]]
    lines = list(dict.fromkeys(lines))
    lines += [f"{view['outcome']}: {view['reason']}"] if view["reason"] else []
    lines += ["duplicate"] if view["outcome"] == "duplicate" else []
    patients = dict.fromkeys(fact["patient"] or "by bed" for fact in view["facts"])
    return location, view["message_type"], "\n".join(patients), "\n".join(lines)


def _print_unread_codes(codes: Sequence[UnreadCode]) -> None:
    rows = [
        (
            item.variants.total(),
            *item.code,
            " | ".join(example[:_MAX_EXAMPLE_LENGTH] for example in get_examples(item.values)),
            f"{item.measure} {item.reason.replace('_', ' ')}".strip(),
            (item.needs_measure and item.suggest_measure()) or "",
        )
        for item in codes
    ]
    columns = ("Count", "Source", "Code", "System", "Text", "Unit", "Examples", "Problem", "Suggestion")
    print_table(columns, rows, "Unmapped codes and unread values")


def _build_unread_code_view(item: UnreadCode) -> View:
    return item.code._asdict() | {
        "count": item.variants.total(),
        "reason": item.reason,
        "measure": item.measure or None,
        "suggestion": item.suggest_measure(),
        "examples": get_examples(item.values),
    }


def print_inspection(
    files: Sequence[Path], senders: SenderRegistry, only_unmapped: bool, draft_path: Path | None, as_json: bool
) -> None:
    if draft_path and draft_path.exists():
        raise SetupError(f"--draft {draft_path} already exists and is not overwritten; give a new path")
    rows, summary, unused_counts = [], UnreadSummary(), Counter[str]()
    for view in inspect_files(track_progress(files, "Parsing"), senders):
        summary.add_results(map(parse_unread_view, view.get("unmapped", ())))
        if not only_unmapped and as_json:
            print_json(view)
        elif not only_unmapped:
            rows.append(_build_table_row(view))
        elif reason := view.get("error") or view.get("reason"):
            unused_counts[f"{view.get('outcome', 'unreadable')}: {reason}"] += 1
    codes = summary.rank_by_frequency()
    if not as_json:
        print_table(("Message", "Type", "Patient", "Parsed as"), rows)
        _print_unread_codes(codes)
    elif only_unmapped:
        for item in codes:
            print_json(_build_unread_code_view(item))
    for reason, input_count in unused_counts.most_common():
        STDERR.print(f"{input_count} {reason}")
    if draft_path:
        draft_path.write_bytes(
            senders.code_map.build_draft_csv(row for item in codes for row in item.build_draft_rows())
        )
        STDERR.print(
            f"Wrote {draft_path}. Check each suggestion and copy it to maps_to if it is right, "
            "then set the code_map setting to the file's path."
        )
