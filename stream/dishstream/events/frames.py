"""Conversion between records and Python's data containers, such as pandas and Polars DataFrames."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import narwhals
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_pandas_like_dataframe, is_pandas_like_series

from dishstream.errors import RecordRejectedError
from dishstream.events.normalisation.headings import match_field


def to_records(items: Any) -> list[dict[str, Any]]:
    """Convert a DataFrame, one dish or an iterable of dishes to dicts. Raises `RecordRejectedError`."""
    if is_into_dataframe(items):
        return _read_frame(items)
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable) or _is_row(items):
        items = [items]
    return [_convert_item(item, index) for index, item in enumerate(items)]


def _read_frame(native_frame: Any) -> list[dict[str, Any]]:
    if is_pandas_like_dataframe(native_frame):
        _check_unique_columns(native_frame.columns)
        # After `set_index` or `groupby`, the index holds fields such as the name or the section.
        levels = [name for name in native_frame.index.names if name not in (None, *native_frame.columns)]
        native_frame = native_frame.reset_index(levels) if levels else native_frame
    frame: Any = narwhals.from_native(native_frame, eager_only=True)
    null_flags = frame.select(narwhals.all().is_null()).iter_rows()
    return [
        {
            str(name): value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            for name, value, is_null in zip(frame.columns, row, flags, strict=True)
            if not is_null
        }
        for row, flags in zip(frame.iter_rows(), null_flags, strict=True)
    ]


def _check_unique_columns(names: Iterable[Any]) -> None:
    for name, count in Counter(map(str, names)).items():
        if count > 1:
            detail = f"duplicate column {name[:100]!r}: rename or merge the columns with that name"
            raise RecordRejectedError("invalid_record", detail)


def _is_row(item: Any) -> bool:
    """Whether `item` is a named tuple or a row of a pandas DataFrame, as opposed to a sequence of names."""
    if is_pandas_like_series(item):
        # A row's index holds headings. They are few, and matching one is slow.
        matches = (match_field(heading) for heading in item.index[:200] if isinstance(heading, str))
        return any(match and match[0] == "item_name" for match in matches)
    return hasattr(item, "_asdict")


def _convert_item(item: Any, index: int) -> dict[str, Any]:
    if isinstance(item, np.ndarray) and item.shape == (1,):
        item = item[0]
    if isinstance(item, str):
        return {"item_name": str(item)}
    if isinstance(item, Mapping):
        return dict(item)
    if _is_row(item):
        _check_unique_columns(item.index if is_pandas_like_series(item) else ())
        return dict(item.dropna() if is_pandas_like_series(item) else item._asdict())
    detail = f"dish {index}: expected a name, a mapping or a DataFrame's row, got {type(item).__name__}"
    raise RecordRejectedError("invalid_record", detail)


def build_frame_like(template: Any, columns: Mapping[str, list[Any]], types: Mapping[str, type]) -> Any:
    """Return the first `len(template)` rows of `columns` as a DataFrame like `template`, with its index.

    `types` gives the Python type of each column that may hold only nulls.
    """
    source = narwhals.from_native(template, eager_only=True)
    frame = narwhals.from_dict(columns, backend=source.implementation)
    if source.implementation.is_pandas_like():
        # Nullable dtypes, so that a null raises in a condition instead of counting as false.
        dtypes = {name: "boolean" if type_ is bool else "string" for name, type_ in types.items()}
        return frame.to_native().astype(dtypes).convert_dtypes()[: len(source)].set_axis(template.index)
    casts = [
        narwhals.col(name).cast(narwhals.Boolean if type_ is bool else narwhals.String)
        for name, type_ in types.items()
    ]
    return frame.with_columns(casts).head(len(source)).to_native()
