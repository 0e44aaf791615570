"""One sheet of a spreadsheet, as delimited text in memory."""

import posixpath
import re
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from xml.etree import ElementTree

from msgspec.structs import replace
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from liop.owner.reading.delimited import DelimitedText, csv_line
from liop.owner.reading.options import SourceOptions
from liop_protocol import limits
from liop_protocol.errors import InputError

_HIDDEN_ROW = re.compile(rb"""row\s[^>]*hidden\s*=\s*["'](1|true)""")


class Sheet(DelimitedText):
    """A line of its text is a row of the sheet."""

    def _refuse_swallowed_rows(self, text: str, line: int) -> None:
        """Its quotes are our own."""


def workbook_sheet(path: Path, options: SourceOptions, wanted: Collection[str]) -> Sheet:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheet = workbook.get_sheet_by_name(_sheet_name(path, workbook, options.sheet))
            rows = sheet.to_python(skip_empty_area=False)
        hidden = set() if options.read_hidden_rows else _hidden_rows(path, sheet.name)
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
    mark = options.decimal_mark
    text = "".join(csv_line([_text(cell, mark) for cell in row], ",") for row in rows)
    return Sheet(str(path), lambda: iter([text]), replace(options, delimiter=","), wanted)


def _sheet_name(path: Path, workbook: CalamineWorkbook, told: str | None) -> str:
    if told in workbook.sheet_names:
        return told
    filled = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if (sheet.typ, sheet.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        and (len(workbook.sheet_names) == 1 or workbook.get_sheet_by_name(sheet.name).height)
    ]
    if told is not None or len(filled) != 1:
        names = ", ".join(map(repr, workbook.sheet_names))
        raise InputError(f"{path} has the sheets {names}; choose one with --sheet")
    return filled[0]


def _hidden_rows(path: Path, name: str) -> set[int]:
    """A filter only hides them, and calamine does not say which."""
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(
                f"{path} is no xlsx file, and may hide rows. Save it as xlsx, or give "
                "--read-hidden-rows"
            )

        def elements(part: str, tag: str) -> Iterator[dict[str, str]]:
            with archive.open(part) as file:
                for _, element in ElementTree.iterparse(file):  # noqa: S314  (the owner's own file)
                    if element.tag.endswith(tag):
                        yield {key.rpartition("}")[2]: own for key, own in element.items()}
                    element.clear()

        (link,) = (n["id"] for n in elements("xl/workbook.xml", "}sheet") if n["name"] == name)
        links = elements("xl/_rels/workbook.xml.rels", "}Relationship")
        (target,) = (one["Target"] for one in links if one["Id"] == link)
        part = posixpath.join("/xl", target)[1:]
        if not _HIDDEN_ROW.search(archive.read(part)):  # fifty times as quick as parsing
            return set()
        rows = enumerate(elements(part, "}row"), 1)
        return {int(row.get("r", n)) for n, row in rows if row.get("hidden") in ("1", "true")}


def _text(cell: object, decimal_mark: str) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float):
        is_whole = cell.is_integer() and abs(cell) <= limits.MAX_EXACT_INTEGER
        return str(int(cell)) if is_whole else repr(cell).replace(".", decimal_mark)
    return str(cell).replace("\r\n", "\n").replace("\r", "\n")
