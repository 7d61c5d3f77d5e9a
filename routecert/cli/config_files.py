"""Finding a config file, and reading its YAML as people mean it: no key twice, and names as typed."""

import re
from pathlib import Path

import yaml

from routecert import configs
from routecert.errors import InputError

_NAME_OPTIONS = frozenset(
    {"name", "columns", "leads", "requires", "label", "unit", "case_id", "fold", "categorical", "attributes"}
    | {"classes", "class_order", "dx", "file", "sheet", "patterns", "cell_map"}
)
# What YAML turns into a value that prints as it was typed, and so needs no quotes.
_READ_AS_TYPED = re.compile(r"|~|null|true|false|True|False|0|-?[1-9]\d*|-?(0|[1-9]\d*)\.(0|\d*[1-9])")
_OCTAL = re.compile(r"0\d+")
_TEXT, _MERGE = "tag:yaml.org,2002:str", "tag:yaml.org,2002:merge"


def find_config(name: str) -> Path:
    """A file, or else a packaged config: `ptbxl`, `ptbxl.yaml` and `configs/ptbxl.yaml` all name one."""
    packaged = Path(configs.__file__).parent
    for path in (Path(name), packaged / f"{name.removeprefix('configs/').removesuffix('.yaml')}.yaml"):
        if path.is_file():
            _check_yaml(path)
            return path
    names = ", ".join(sorted(path.stem for path in packaged.glob("*.yaml")))
    raise InputError(f"--config {name} is neither a file nor a packaged config. Those are: {names}.")


def _check_yaml(path: Path) -> None:
    try:
        yaml.safe_load(with_names_quoted(path.read_text("utf-8")))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML. {' '.join(str(error).split())}.") from None


def with_names_quoted(text: str) -> str:
    """Quote `no`, `NO` and `010` where a name is wanted, which YAML would make False and 8."""
    root = yaml.compose(text, yaml.SafeLoader)
    if not isinstance(root, yaml.CollectionNode):
        return text
    # A flag's value comes without its key. Our lists hold names or plain numbers.
    misread = _misread_names(root, isinstance(root, yaml.SequenceNode), set())
    for node in misread:
        node.tag, node.style = _TEXT, '"'
    return yaml.serialize(root, allow_unicode=True) if misread else text


def _misread_names(node: yaml.Node, is_name: bool, seen: set[int]) -> list[yaml.ScalarNode]:
    if isinstance(node, yaml.ScalarNode):
        is_misread = not _READ_AS_TYPED.fullmatch(node.value) if is_name else _OCTAL.fullmatch(node.value)
        return [node] if is_misread and node.style is None and node.tag != _MERGE else []
    if id(node) in seen:  # an alias
        return []
    seen.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        return [name for item in node.value for name in _misread_names(item, is_name, seen)]
    misread, lines = [], dict[str, int]()
    for key, value in node.value:
        option, line = str(key.value), key.start_mark.line + 1
        if option in lines and key.tag != _MERGE:
            raise yaml.YAMLError(f"The key {option} is on line {lines[option]} and on line {line}. Keep one")
        lines[option] = line
        is_entry = any(other.value == "name" for other, _ in node.value)
        renames_label = option.isdigit() and value.tag.endswith(":bool")  # --data.classes '{0: no}'
        holds_names = option in _NAME_OPTIONS or renames_label or (is_name and not is_entry)
        misread += _misread_names(key, True, seen) + _misread_names(value, holds_names, seen)
        if option == "name" and value.tag.endswith(":int"):
            misread.append(value)
    return misread
