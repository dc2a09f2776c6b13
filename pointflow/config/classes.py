"""Class names: when two spell the same class, and the lists that papers have fixed."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BeforeValidator

from pointflow.config.settings import suggest

# The unseen classes of Cheraghian et al. The other 30 classes of ModelNet40 are the seen ones.
SPLITS = {
    "modelnet10": "bathtub bed chair desk dresser monitor night_stand sofa table toilet",
    "mcgill": "ant bird crab dinosaur dolphin fish quadruped hand octopus pliers snake spectacle "
    "spider teddy",
    "shrec2015": "ant bird camel cat dinosaur dog spectacle gorilla hand horse paper octopus "
    "pliers rabbit scissor shark snake spider flamingo alligator bull deer elephant frog giraffe "
    "kangaroo mouse ring robot tortoise",
}

_SEPARATORS = re.compile(r"[\s_-]+")
_MISSPELT = {"aligator": "alligator"}  # in SHREC2015, and in the name lists that follow it


def _expand_split(value: Any) -> Any:
    if isinstance(value, str) and value not in SPLITS:
        raise ValueError(f"give a list of classes, or a split's name. {suggest(value, SPLITS)}")
    return SPLITS[value].split() if isinstance(value, str) else value


ClassList = Annotated[list[str], BeforeValidator(_expand_split)]


def plain(name: str) -> str:
    """A name without its letter case, spaces, hyphens and underscores."""
    letters = _SEPARATORS.sub("", unicodedata.normalize("NFKC", name).casefold())
    return _MISSPELT.get(letters, letters)


def parts(name: str) -> list[str]:
    """The words of `night_stand`, `night stand` or `NightStand`."""
    return [word for word in _SEPARATORS.split(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)) if word]


def namesakes(first: Iterable[str], second: Iterable[str]) -> list[tuple[str, str]]:
    """The pairs that spell one class, counting an English plural as the same."""
    known = {plain(name): name for name in second}
    return [(name, known[form]) for name in first for form in _forms(name) if form in known]


def _forms(name: str) -> list[str]:
    word, forms = plain(name), []
    for one, many in (("", "s"), ("", "es"), ("y", "ies"), ("f", "ves")):
        for old, new in ((one, many), (many, one)):
            if word.endswith(old):
                forms.append(word.removesuffix(old) + new)
    return [word, *forms]
