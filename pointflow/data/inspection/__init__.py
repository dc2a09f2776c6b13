"""What a file or a folder holds, and what is wrong with it, as plain values that JSON can take."""

from dataclasses import dataclass, field
from typing import Any

from pointflow.data.repairs import Repair, summarise

Summary = dict[str, Any]


@dataclass
class Problems:
    unreadable: list[str] = field(default_factory=list)  # a message for each file
    counted: list[Repair] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def count(self, what: str, place: object, number: int = 1) -> None:
        if number:
            self.counted.append(Repair(what, str(place), int(number)))

    def summary(self) -> Summary:
        lines = [*self.unreadable, *summarise(self.counted), *self.notes]
        return {"unreadable": len(self.unreadable), "problems": lines}
