"""YAML as people mean it: no key twice, and names that stay as they were typed."""

import re

import yaml

_NAME_OPTIONS = frozenset(
    {"name", "columns", "leads", "requires", "label", "unit", "case_id", "fold", "categorical", "attributes"}
    | {"classes", "class_order", "dx", "file", "sheet", "patterns", "cell_map"}
)
# What YAML turns into a value that prints as it was typed. Released runs stored such values, so they stay.
_UNHARMED = re.compile(r"|~|null|true|false|True|False|0|-?[1-9]\d*|-?(0|[1-9]\d*)\.(0|\d*[1-9])")
_OCTAL = re.compile(r"0\d+")
_TEXT, _MERGE = "tag:yaml.org,2002:str", "tag:yaml.org,2002:merge"


def with_names_quoted(text: str) -> str:
    """Quote `no`, `NO` and `010` where a name is wanted, which YAML would make False and 8."""
    root = yaml.compose(text, yaml.SafeLoader)
    if not isinstance(root, yaml.CollectionNode):
        return text
    # A flag's value comes without its key. Our lists hold names or plain numbers.
    harmed = _harmed_names(root, isinstance(root, yaml.SequenceNode), set())
    for node in harmed:
        node.tag, node.style = _TEXT, '"'
    return yaml.serialize(root, allow_unicode=True) if harmed else text


def _harmed_names(node: yaml.Node, is_name: bool, seen: set[int]) -> list[yaml.ScalarNode]:
    if isinstance(node, yaml.ScalarNode):
        is_harmed = not _UNHARMED.fullmatch(node.value) if is_name else _OCTAL.fullmatch(node.value)
        return [node] if is_harmed and node.style is None and node.tag != _MERGE else []
    if id(node) in seen:  # an alias
        return []
    seen.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        return [name for item in node.value for name in _harmed_names(item, is_name, seen)]
    harmed, lines = [], dict[str, int]()
    for key, value in node.value:
        option, line = str(key.value), key.start_mark.line + 1
        if option in lines and key.tag != _MERGE:
            raise yaml.YAMLError(f"The key {option} is on line {lines[option]} and on line {line}. Keep one")
        lines[option] = line
        is_entry = any(other.value == "name" for other, _ in node.value)
        renames_label = option.isdigit() and value.tag.endswith(":bool")  # --data.classes '{0: no}'
        holds_names = option in _NAME_OPTIONS or renames_label or (is_name and not is_entry)
        harmed += _harmed_names(key, True, seen) + _harmed_names(value, holds_names, seen)
        if option == "name" and value.tag.endswith(":int"):
            harmed.append(value)
    return harmed
