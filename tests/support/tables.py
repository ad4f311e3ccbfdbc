import csv
import json


def write_csv(path, rows):
    """Write Parquet rows as docs/training.md describes: lists as JSON, and each image as a file beside the table."""

    def format_cell(index, value):
        if isinstance(value, bytes):
            (path.parent / f"{index}.png").write_bytes(value)
            return f"{index}.png"
        return json.dumps(value) if isinstance(value, list) else value

    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(rows[0])
        writer.writerows([format_cell(index, value) for value in row.values()] for index, row in enumerate(rows))
    return path
