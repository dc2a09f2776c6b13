"""The base of all settings, and the messages that explain a wrong one."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from pointflow.errors import InputError


def _in_order(ends: list[float]) -> list[float]:
    if ends[0] > ends[1]:
        raise ValueError("give the smaller factor first.")
    return ends


Range = Annotated[list[PositiveFloat], Field(min_length=2, max_length=2), AfterValidator(_in_order)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Widths = Annotated[list[PositiveInt], Field(min_length=1)]
Entry = TypeVar("Entry")


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Any, where: str) -> Self:
        """Checks `values`, which stand under the dotted key `where`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise _explain(error.errors(), values, where) from None

    def resolved(self, *without: str) -> dict[str, Any]:
        """Every value, defaults included, in the shape of params.yaml."""
        return self.model_dump(mode="json", by_alias=True, exclude=set(without))

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        if values is None:  # a YAML section whose lines are all commented out
            return {}
        if isinstance(values, dict) and cls.model_config.get("extra") != "allow":
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in values:
                if key not in known:
                    context = {"key": key, "hint": suggest(key, known)}
                    raise PydanticCustomError("unknown_key", "unknown key. {hint}", context)
        return values


def wrong_setting(where: str, problem: str) -> InputError:
    return InputError(f"params.yaml: {where}: {problem}" if where else f"params.yaml: {problem}")


def suggest(word: object, choices: Iterable[str]) -> str:
    choices = list(choices)
    if nearest := get_close_matches(str(word).lower(), choices, n=1, cutoff=0.5):
        return f"Did you mean `{nearest[0]}`?"
    return f"Choose from: {', '.join(choices)}." if choices else "There is none to choose from."


def choose(table: Mapping[str, Entry], name: object, where: str) -> Entry:
    if isinstance(name, str) and name in table:
        return table[name]
    problem = "is required" if name is None else f"`{name}` is unknown"
    raise wrong_setting(where, f"{problem}. {suggest(name or '', table)}")


def _explain(errors: list[ErrorDetails], values: Any, where: str) -> InputError:
    """Describes one faulty key. Each member of a union gives an error: the deepest fits best."""
    error = max(errors, key=lambda each: len(_key_of(each, values)))
    key, context = _key_of(error, values), error.get("ctx", {})
    if error["type"] == "unknown_key":
        key, problem = [*key, str(context["key"])], error["msg"]
    elif error["type"] == "missing":
        key, found = [*key, str(error["loc"][-1])], ", ".join(map(str, error["input"]))
        problem = f"is required (found: {found})." if found else "is required."
    elif error["type"] == "value_error":
        problem = str(context["error"])
    else:
        demands = [_demand(other) for other in errors if _key_of(other, values) == key]
        problem = f"should {', or '.join(dict.fromkeys(demands))}, not {error['input']!r}."
        words = re.findall(r"'(\w+)'", str(context.get("expected", "")))
        if nearest := get_close_matches(str(error["input"]).lower(), words, n=1):
            problem += f" Did you mean `{nearest[0]}`?"
    return wrong_setting(".".join(filter(None, [where, *key])), problem)


def _demand(error: ErrorDetails) -> str:
    if error["type"] in ("model_type", "dict_type"):
        return "be a mapping of keys to values"
    return error["msg"].partition("should ")[2] or error["msg"]


def _key_of(error: ErrorDetails, values: Any) -> list[str]:
    """The error's location, less the names of union members that pydantic adds to it."""
    key = []
    for part in error["loc"]:
        indexed = isinstance(values, list) and isinstance(part, int)
        if indexed or (isinstance(values, dict) and part in values):
            key.append(str(part))
            values = values[part]
    return key
