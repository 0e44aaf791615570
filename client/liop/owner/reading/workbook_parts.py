"""What calamine does not say about a sheet, read from the XML of an xlsx file."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from xml.etree import ElementTree

from liop_protocol.errors import InputError

_WORKBOOK = "xl/workbook.xml"
# These searches are fifty times as quick as parsing.
_HIDDEN_ROW = re.compile(rb"""row\s[^>]*hidden\s*=\s*["'](1|true)""")
_FORMULA = re.compile(rb"<(\w+:)?f[\s/>]")
_ERROR = re.compile(rb"""\st\s*=\s*["']e["']""")
_UNCALCULATED = re.compile(rb"""fullCalcOnLoad\s*=\s*["'](1|true)""")


def hidden_rows(path: Path, name: str) -> set[int]:
    """A filter only hides them."""
    with zipfile.ZipFile(path) as archive:
        if _WORKBOOK not in archive.namelist():
            raise InputError(
                f"{path} is no xlsx file, and may hide rows. Save it as xlsx, or give "
                "--read-hidden-rows"
            )
        if not _HIDDEN_ROW.search(archive.read(part := _part(archive, name))):
            return set()
        rows = enumerate(_elements(archive, part, "row"), 1)
        return {int(row.get("r", n)) for n, row in rows if row.get("hidden") in ("1", "true")}


def refuse_unsaved_formulas(path: Path, name: str) -> None:
    """A program that writes a formula leaves its value out, or puts a 0 there."""
    with zipfile.ZipFile(path) as archive:
        if _WORKBOOK not in archive.namelist():
            return
        if not _FORMULA.search(archive.read(part := _part(archive, name))):
            return
        is_uncalculated = _UNCALCULATED.search(archive.read(_WORKBOOK))
        for cell in _elements(archive, part, "c"):
            value = cell.findtext("{*}v")
            is_unsaved = value == "0" and is_uncalculated if value else cell.get("t") != "str"
            if is_unsaved and cell.find("{*}f") is not None:
                raise InputError(
                    f"{path}: the formula in {cell.get('r', 'a cell')} was never worked out. Open "
                    "the file in a spreadsheet program, and save it there"
                )


def error_columns(path: Path, name: str, skipped_rows: int) -> set[int]:
    """Counted from 0."""
    with zipfile.ZipFile(path) as archive:
        is_xlsx = _WORKBOOK in archive.namelist()
        if not (is_xlsx and _ERROR.search(archive.read(part := _part(archive, name)))):
            return set()
        cells = (one.get("r", "") for one in _elements(archive, part, "c") if one.get("t") == "e")
        places = re.findall(r"([A-Z]+)(\d+)", " ".join(cells))
        return {
            reduce(lambda number, letter: 26 * number + ord(letter) - ord("@"), letters, 0) - 1
            for letters in {letters for letters, row in places if int(row) > skipped_rows}
        }


def _part(archive: zipfile.ZipFile, name: str) -> str:
    sheets = (
        one.items() for one in _elements(archive, _WORKBOOK, "sheet") if one.get("name") == name
    )
    (link,) = (value for keys in sheets for key, value in keys if key.endswith("}id"))
    links = _elements(archive, "xl/_rels/workbook.xml.rels", "Relationship")
    (target,) = (one.attrib["Target"] for one in links if one.get("Id") == link)
    return posixpath.join("/xl", target)[1:]


def _elements(archive: zipfile.ZipFile, part: str, tag: str) -> Iterator[ElementTree.Element]:
    with archive.open(part) as file:
        for _, element in ElementTree.iterparse(file):  # noqa: S314  (the owner's own file)
            if element.tag.endswith("}" + tag):
                yield element
                element.clear()
