"""The row and chunk types that readers produce."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from dishstream.errors import RecordRejectedError
from dishstream.events.columns import load_dish
from dishstream.events.inputs import Dish, Photo
from dishstream.events.normalisation.cells import Cells as Cells
from dishstream.events.normalisation.row_parser import ParseResult
from dishstream.events.plain import PlainDish

CHUNK_ROWS = 2_000
STANDARD_INPUT_NAME = "standard input"


@dataclass(frozen=True, slots=True)
class BadRow:
    """A rejected row. `unit` names what `line` counts: "line", "row", "record" or "photo"."""

    file: str
    line: int
    reason: str
    unit: str = "line"

    def __str__(self) -> str:
        return f"{self.file}, {self.unit} {self.line}: {self.reason}"


Row = Dish | Photo | BadRow


class PlainRows(Sequence[Dish]):
    """Dishes that the fastest decoder has accepted. A `Dish` is parsed from its line only on access."""

    def __init__(self, plain_dishes: Sequence[PlainDish], lines: Sequence[str]) -> None:
        self.plain_dishes, self.lines = plain_dishes, lines

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: Any) -> Any:
        lines = self.lines[index]
        return load_dish(lines) if isinstance(lines, str) else list(map(load_dish, lines))


@dataclass
class FileMetadata:
    """An input file, with the format details that are needed to write it back."""

    file: str
    unit: str = "line"
    # The total number of rows if the format records it, otherwise 0.
    row_count: int = 0
    header: Sequence[str] = ()
    # The width of the header row, including trailing empty cells.
    column_count: int = 0
    header_line: int = 0
    title_rows: Sequence[Cells] = ()
    delimiter: str | None = None
    is_plain_utf8: bool = False
    # The content of the workbook that contains `sheet`.
    workbook: bytes | None = field(default=None, repr=False)
    sheet: str | None = None

    def is_same_file(self, path: Path) -> bool:
        return path.exists() and Path(self.file).exists() and path.samefile(self.file)


@dataclass(slots=True)
class Chunk:
    """Consecutive rows of one file. `rows`, `line_numbers` and `originals` are parallel sequences."""

    metadata: FileMetadata
    rows: Sequence[Row]
    line_numbers: Sequence[int]
    # Each row as stored in the file: cells under `metadata.header`, a JSON object, or a line of JSON.
    originals: Sequence[Cells | Mapping[str, Any] | str]
    has_only_dishes: bool
    # (line number, cells) of each blank row, repeated header, section heading, legend row and note.
    skipped: Sequence[tuple[int, Cells]] = ()
    # True if every item of `originals` is the JSON of a valid event, with no column mapping applied.
    originals_are_events: bool = False

    @property
    def event_json(self) -> Sequence[str]:
        """`originals` if they can be parsed again into `rows`, otherwise an empty sequence."""
        return cast(Sequence[str], self.originals) if self.originals_are_events else ()

    def make_bad_row(self, index: int, reason: str) -> BadRow:
        return BadRow(self.metadata.file, self.line_numbers[index], reason, self.metadata.unit)


def build_chunk(
    metadata: FileMetadata,
    results: Sequence[ParseResult],
    line_numbers: Sequence[int],
    originals: Sequence[Any],
) -> Chunk:
    """Build a chunk from parallel sequences, converting each error in `results` to a `BadRow`."""
    result_types = set(map(type, results))
    rows: Sequence[Any] = results
    if RecordRejectedError in result_types:
        rows = [
            BadRow(metadata.file, line, str(result), metadata.unit)
            if isinstance(result, RecordRejectedError)
            else result
            for result, line in zip(results, line_numbers, strict=True)
        ]
    return Chunk(metadata, rows, line_numbers, originals, has_only_dishes=result_types <= {Dish})
