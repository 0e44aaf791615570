"""One sheet of a spreadsheet, as delimited text in memory."""

import zipfile
from collections.abc import Collection
from pathlib import Path
from xml.etree import ElementTree

from msgspec.structs import replace
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from liop.owner.reading.delimited import DelimitedText, csv_line
from liop.owner.reading.options import SourceOptions
from liop.owner.reading.workbook_parts import error_columns, hidden_rows, refuse_unsaved_formulas
from liop_protocol import limits
from liop_protocol.errors import InputError


class Sheet(DelimitedText):
    """A line of its text is a row of the sheet."""

    def _refuse_swallowed_rows(self, text: str, line: int) -> None:
        """Its quotes are our own."""


def workbook_sheet(path: Path, options: SourceOptions, wanted: Collection[str]) -> Sheet:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheet = workbook.get_sheet_by_name(_sheet_name(path, workbook, options.sheet))
            rows = sheet.to_python(skip_empty_area=False)
            merged = sheet.merged_cell_ranges or []
        hidden = set() if options.read_hidden_rows else hidden_rows(path, sheet.name)
        refuse_unsaved_formulas(path, sheet.name)
        errors = error_columns(path, sheet.name, options.skip_lines or 0)
    except (CalamineError, ElementTree.ParseError, zipfile.BadZipFile, KeyError, ValueError):
        raise InputError(
            f"{path} is a ZIP archive, or a spreadsheet that is damaged or has a password"
        ) from None
    hidden = {number for number in hidden if number > (options.skip_lines or 0)}
    if filled := [n for n, row in enumerate(rows, 1) if n in hidden and any(map(str, row))]:
        raise InputError(
            f"{path} hides {len(filled):,} of its rows, such as row {filled[0]:,}. To leave them "
            "out, copy the visible rows to a new file. To take them, give --read-hidden-rows"
        )
    for (top, left), (bottom, _) in merged:
        has_rows = any(any(map(str, row)) for row in rows[top + 1 : bottom + 1])
        if (
            has_rows
            and top >= (options.skip_lines or 0)
            and any(map(str, rows[top][left : left + 1]))
        ):
            raise InputError(
                f"{path} merges cells of rows {top + 1:,} to {bottom + 1:,}, and only the first "
                "has the value. Unmerge them, and fill in each row"
            )
    mark = options.decimal_mark
    text = "".join(csv_line([_text(cell, mark) for cell in row], ",") for row in rows)
    source = Sheet(str(path), lambda: iter([text]), replace(options, delimiter=","), wanted)
    source.error_columns = errors
    return source


def _sheet_name(path: Path, workbook: CalamineWorkbook, told: str | None) -> str:
    if told in workbook.sheet_names:
        return told
    sheets = [one for one in workbook.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet]

    def top(name: str) -> list[object]:
        rows = workbook.get_sheet_by_name(name).to_python(nrows=1) if sheets[1:] else [[name]]
        return [*rows[0]] if rows else []

    tops = {one.name: top(one.name) for one in sheets}
    shown = [
        one.name for one in sheets if one.visible == SheetVisibleEnum.Visible and tops[one.name]
    ]
    # A hidden sheet is for lists of choices and the like, unless it begins as the table does.
    if told is not None or len(shown) != 1 or [*tops.values()].count(tops[shown[0]]) > 1:
        names = ", ".join(map(repr, workbook.sheet_names))
        raise InputError(f"{path} has the sheets {names}; choose one with --sheet")
    return shown[0]


def _text(cell: object, decimal_mark: str) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float):
        is_whole = cell.is_integer() and abs(cell) <= limits.MAX_EXACT_INTEGER
        return str(int(cell)) if is_whole else repr(cell).replace(".", decimal_mark)
    return str(cell).replace("\r\n", "\n").replace("\r", "\n")
