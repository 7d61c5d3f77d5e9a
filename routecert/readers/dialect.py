"""How a table was saved."""

import codecs
from dataclasses import dataclass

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
