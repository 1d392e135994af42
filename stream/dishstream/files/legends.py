"""Reads the legend file that `--legend` names."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path

from dishstream import limits
from dishstream.errors import DishstreamError
from dishstream.events.normalisation.cells import Cells, format_cell, parse_structure
from dishstream.events.normalisation.legends import MAX_LEGEND_ENTRIES, is_legend_caption, parse_legend
from dishstream.files.readers.streams import open_input
from dishstream.files.readers.text_lines import TextInput

_HEADER = re.compile(r"(code|mark|symbol|abbreviation|key|number)\t", re.IGNORECASE)


def read_legend_file(path: str) -> dict[str, str]:
    """Read a JSON object, a table of codes and meanings, or lines such as `N = contains nuts`."""
    if Path(path).stat().st_size > limits.MAX_RECORD_BYTES:
        raise DishstreamError(f"{path}: a legend must be at most {limits.MAX_RECORD_BYTES:,} bytes")
    with open_input(path) as input_stream:
        if input_stream.head.startswith(b"PK\x03\x04"):
            from dishstream.files.readers.workbook import read_first_sheet

            rows: Iterable[Cells] = read_first_sheet(path, input_stream.stream)
        else:
            rows = _split_text(TextInput(path, input_stream.stream, input_stream.head, None).head.strip())
    legend: dict[str, str] = {}
    for number, row in enumerate(rows, 1):
        cells = [text for cell in row if (text := format_cell(cell).strip())]
        line = "\t".join(cells)
        if not line or _HEADER.match(line):
            continue
        entries = {cells[0].strip("()"): ", ".join(cells[1:])} if len(cells) > 1 else parse_legend(line)
        if not entries and not is_legend_caption(line):
            raise DishstreamError(f"{path}, line {number}: expected CODE = MEANING, got {line[:40]!r}")
        for code, meaning in entries.items():
            if legend.setdefault(code, meaning) != meaning:
                raise DishstreamError(f"{path}: code {code!r} means both {legend[code]!r} and {meaning!r}")
    if len(legend) > MAX_LEGEND_ENTRIES:
        raise DishstreamError(
            f"{path}: a legend must have at most {MAX_LEGEND_ENTRIES} codes, got {len(legend)}"
        )
    return legend


def _split_text(text: str) -> list[Cells]:
    document = parse_structure(text)
    if isinstance(document, dict):
        return [
            [code, *(meaning if isinstance(meaning, list) else [meaning])]
            for code, meaning in document.items()
        ]
    if isinstance(document, list):
        return [list(entry.values()) if isinstance(entry, dict) else [entry] for entry in document]
    rows: list[Cells] = []
    for line in text.splitlines():
        delimiter = re.match(r'"?[^\s=:,;]+"?([,;\t])', line)
        rows.append(next(csv.reader([line], delimiter=delimiter[1])) if delimiter else [line])
    return rows
