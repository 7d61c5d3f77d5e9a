from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest

from routecert.cli.parsing import DialectFlags, FieldsOf, call
from routecert.errors import InputError


@dataclass
class Caps:
    alpha: float = 0.1
    miss_cap: dict[str, float] = field(default_factory=dict)
    hidden: int = 0


def parsed(*args):
    seen = {}

    def command(
        files: list[Path],
        *,
        name: str | None = None,
        size: int = 3,
        scope: Literal["one", "all"] = "one",
        pending: bool = False,
        replan: bool | None = None,
        sources: list[str] | None = None,
        dx: dict[str, str] | None = None,
        caps: Annotated[dict[str, Any], FieldsOf(Caps, ("alpha", "miss_cap"))],
        dialect: DialectFlags,
    ) -> None:
        seen.update(locals())

    assert call(command, args) == 0
    return seen


@pytest.mark.parametrize(
    ("args", "name", "expected"),
    [
        ("1e3 null", "files", [Path("1e3"), Path("null")]),
        ("f --name 010", "name", "010"),
        ("f --name null", "name", "null"),
        ("f --size 010", "size", 10),
        ("f", "size", 3),
        ("f --pending", "pending", True),
        ("f", "replan", None),
        ("f --no-replan", "replan", False),
        ("f --sources NO [x] --sources 1.10", "sources", ["NO", "[x]", "1.10"]),
        ("f --dx 164=a=b other=no", "dx", {"164": "a=b", "other": "no"}),
        ("f --miss_cap a=b=0.1 --miss_cap 1.5=0.2", "caps", {"miss_cap": {"a=b": 0.1, "1.5": 0.2}}),
        ("f", "caps", {}),
        ("f --separator ~ --sheet 2020", "dialect", {"separator": "~", "sheet": "2020"}),
    ],
)
def test_values_arrive_as_they_were_typed(args, name, expected):
    assert parsed(*args.split())[name] == expected


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("", "files"),
        ("f --size big", "--size"),
        ("f --scope some", "--scope"),
        ("f --alhpa 1", "Did you mean --alpha"),
        ("f --hidden 1", "--hidden"),
        ("f --sources", "--sources"),
        ("f --miss_cap ill", "two parts"),
        ("f --miss_cap ill=few", "not a number"),
        ("f --miss_cap ill=0.1 ill=0.2", "twice"),
    ],
)
def test_mistake_gets_one_line(args, expected):
    with pytest.raises(InputError, match=expected) as refused:
        parsed(*args.split())
    assert "\n" not in str(refused.value)
