"""Helpers that write small input files and read them back as rows."""

import openpyxl

from dishstream.files.options import ReadOptions
from dishstream.files.reader import read_records


def read_file_rows(path, **options):
    return [row for chunk in read_records(str(path), ReadOptions(**options)) for row in chunk.rows]


def write_file(path, content, encoding="utf-8"):
    path.write_bytes(content.encode(encoding) if isinstance(content, str) else content)
    return path


def write_workbook_file(path, **sheets):
    document = openpyxl.Workbook()
    document.remove(document.active)
    for name, rows in sheets.items():
        sheet = document.create_sheet(name)
        for row in rows:
            sheet.append(row)
    document.save(path)
    return path
