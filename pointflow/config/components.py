"""Classes that params.yaml names: ours by a short name, a user's as `package.module:Class`."""

import inspect
import pkgutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pointflow.config.settings import Settings, suggest, wrong_setting
from pointflow.errors import InputError

# The keys under `model` that may name a user's class.
_CLASS_KEYS = ("name", "attention")


@dataclass(frozen=True)
class Component:
    target: str
    settings: type[Settings] | None = None  # None for a user's class: its signature decides

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]

    def load(self) -> Any:
        try:
            return pkgutil.resolve_name(self.target)
        except (ImportError, AttributeError, ValueError, SyntaxError) as error:
            raise InputError(
                f"Cannot import {self.target}: {error}. "
                "The module must be installed, or lie in the project's folder."
            ) from error

    def resolve(
        self, values: dict[str, Any], where: str, supplied: Iterable[str]
    ) -> dict[str, Any]:
        """Checks the class's keyword arguments. pointflow itself passes those in `supplied`."""
        if self.settings:
            values = self.settings.parse(values, where).resolved()
            for attention in users_classes(values):
                Component(attention).resolve({}, f"{where}.attention", ("width", "heads"))
            return values
        signature = inspect.signature(self.load())
        parameters = signature.parameters
        if all(each.kind != each.VAR_KEYWORD for each in parameters.values()):
            known = [name for name in parameters if name not in supplied]
            for key in values.keys() - known:
                raise wrong_setting(f"{where}.{key}", f"unknown key. {suggest(key, known)}")
        try:
            signature.bind(**dict.fromkeys(supplied), **values)
        except TypeError as error:
            arguments = ", ".join([*supplied, *values])
            problem = f"{self.target} cannot be called with ({arguments}): {error}."
            raise wrong_setting(where, problem) from None
        return values


def is_users_own(name: object) -> bool:
    return isinstance(name, str) and ":" in name


def users_classes(model: Mapping[str, Any]) -> list[str]:
    """All that a model's settings would have us import. They need not have been checked yet."""
    return [model[key] for key in _CLASS_KEYS if is_users_own(model.get(key))]


def users_modules(model: Mapping[str, Any]) -> list[str]:
    return [Component(name).module for name in users_classes(model)]
