"""How a table was saved."""

import codecs
from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import IO

from routecert.errors import InputError


@dataclass(frozen=True)
class Dialect:
    """What is not given is settled once for the whole file, and real doubt is refused.

    Attributes:
        separator: The character between cells, or `tab`.
        decimal: The decimal mark, `.` or `,`.
        encoding: The text's encoding. UTF-8, UTF-16, UTF-32 and Windows-1252 need no naming.
        sheet: The workbook's sheet. The default is the first.
    """

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator not in (None, *"\t !#$%&*,/:;@\\^_|~"):
            raise InputError(f"The separator is {self.separator!r}. Give one character, such as ; or tab.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark is {self.decimal!r}. Give . or ,")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"The encoding {self.encoding!r} is unknown. Give one like cp1251.") from None

    def decimal_in(self, mark: str, shown: Callable[[], Set[str]]) -> str | None:
        """The decimal mark by which to read a cell like 1.240 or 1,240, or None where it is in doubt.

        The marks that the rest of the file shows can refuse such a cell, and never change its value.
        """
        if self.decimal:
            return self.decimal
        decimal = "." if self.separator == "," else mark
        is_usual = mark == "." and self.separator != ";"
        return decimal if shown() == {decimal} or (is_usual and not shown()) else None


def number_pattern(decimal: str) -> str:
    """A number with this decimal mark, for RE2."""
    grouped = rf"[1-9]\d{{0,2}}({_thousands(decimal)}\d{{3}})+([{decimal}]\d*)?"
    return rf"[+-]?((\d+([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?|{grouped})"


def marks_shown(opened: Callable[[], IO[str]], separator: str) -> set[str]:
    """The decimal marks that a whole file shows beyond doubt."""
    import pyarrow.compute as pc

    found: set[str] = set()
    with opened() as file:
        while block := file.read(1 << 20) + file.readline():
            patterns = {mark: _sure_cell(mark, separator) for mark in {".", ","} - found}
            found |= {
                mark for mark, cell in patterns.items() if pc.match_substring_regex(block, cell).as_py()
            }
    return found


def _sure_cell(decimal: str, separator: str) -> str:
    """A cell in a text that shows this to be the decimal mark, as 0.5 does and 1.240 does not."""
    whole = rf"(0?|\d{{4,}}|\d+({_thousands(decimal)}\d{{3}})+)" if separator not in ", " else r"(0?|\d{4,})"
    number = rf"[-+−]?(\d+[{decimal}](\d\d?|\d{{4,}})|{whole}[{decimal}]\d+)([eE][+-]?\d+)? ?%?"
    edge, quote = rf"\x{ord(separator):02x}", '"' if separator == decimal else '"?'
    return rf"(?m)(^|{edge}) *{quote} *{number} *{quote} *($|{edge})"


def _thousands(decimal: str) -> str:
    return rf"[{'.' if decimal == ',' else ','}'’\pZ]"
