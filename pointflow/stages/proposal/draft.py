"""Settings with their reasons, and their text in params.yaml."""

import io
from dataclasses import dataclass
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

_INLINE = 70  # characters; a longer mapping or list has a line for each entry


class Noted(NamedTuple):
    value: Any
    note: str  # a comment of one line, which quotes nothing of the user's


@dataclass(frozen=True)
class Draft:
    dataset: dict[str, Any]
    experiment: dict[str, Any]
    notes: list[str]
    shard_bytes: float
    ingest_seconds: float
    training_seconds: float


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def to_yaml(heading: str, sections: dict[str, dict[str, dict[str, Any]]]) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = 2**20  # A folded path would be hard to edit.
    yaml.indent(mapping=2, sequence=4, offset=2)
    text.write(f"# {heading}\n")
    for section, entries in sections.items():
        text.write("\n")
        yaml.dump({section: {name: _block(entry) for name, entry in entries.items()}}, text)
    return text.getvalue()


def _block(values: dict[str, Any]) -> CommentedMap:
    block = CommentedMap()
    for key, value in values.items():
        note = None
        if isinstance(value, Noted):
            value, note = value
        is_long = len(str(value)) > _INLINE
        if isinstance(value, dict) and (is_long or Noted in map(type, value.values())):
            block[key] = _block(value)
        elif isinstance(value, list) and is_long:
            block[key] = CommentedSeq(map(_inline, value))
        else:
            block[key] = _inline(value)
        if note:
            block.yaml_add_eol_comment(note, key, column=0)
    return block


def _inline(value: Any) -> Any:
    if isinstance(value, dict):
        flow: Any = CommentedMap({key: _inline(each) for key, each in value.items()})
    elif isinstance(value, list):
        flow = CommentedSeq(map(_inline, value))
    else:
        return value
    flow.fa.set_flow_style()
    return flow
