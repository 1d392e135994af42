"""A streaming Parquet reader."""

from collections.abc import Iterator
from typing import IO

import pyarrow
import pyarrow.parquet

from dishstream.errors import DishstreamError
from dishstream.files.options import ReadOptions
from dishstream.files.rows import CHUNK_ROWS, Chunk, FileMetadata
from dishstream.files.tabular.tables import RowBlock, read_table


def read_parquet(file: str, stream: IO[bytes], options: ReadOptions) -> Iterator[Chunk]:
    def iter_blocks() -> Iterator[RowBlock]:
        row_count = 0
        for batch in parquet_file.iter_batches(CHUNK_ROWS, use_threads=False):
            columns = [
                _cast_binary_to_string(column).to_pylist(maps_as_pydicts="lossy") for column in batch.columns
            ]
            yield RowBlock(list(zip(*columns, strict=True)), range(row_count + 1, row_count + len(batch) + 1))
            row_count += len(batch)

    try:
        parquet_file = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        metadata = FileMetadata(
            file, unit="row", row_count=parquet_file.metadata.num_rows, header=parquet_file.schema_arrow.names
        )
        yield from read_table(metadata, iter_blocks(), options, typed=True, has_layout=False)
    except pyarrow.ArrowException as error:
        raise DishstreamError(f"{file} cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def _cast_binary_to_string(column: pyarrow.Array) -> pyarrow.Array:
    """Cast a binary column to strings if it is valid UTF-8, because some writers omit the string type."""
    try:
        return column.cast(pyarrow.string()) if pyarrow.types.is_binary(column.type) else column
    except pyarrow.ArrowInvalid:
        return column
