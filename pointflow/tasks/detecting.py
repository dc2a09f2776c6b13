"""What both kinds of detection share."""

from numbers import Real

from pointflow.errors import InputError


def check_score(option: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise InputError(f"`{option}` should be a score from 0 to 1, not {value!r}.")
