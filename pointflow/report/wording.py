"""Names and numbers, as people read them."""

import re

from pointflow.records import NOT_FRACTIONS

_ABBREVIATION = re.compile(r"\b(m?)(iou|ap|ar)(\d*)\b")


def metric_name(key: str) -> str:
    """`map25` is mAP25, and `mean_class_accuracy` is mean class accuracy."""

    def spelt(found: re.Match[str]) -> str:
        return found[1] + found[2].upper().replace("IOU", "IoU") + found[3]

    return _ABBREVIATION.sub(spelt, key.replace("_", " "))


def metric_heading(key: str) -> str:
    return metric_name(key) + ("" if key in NOT_FRACTIONS else " %")


def score(key: str, value: float) -> str:
    return f"{value:.2f}" if key in NOT_FRACTIONS else f"{100 * value:.1f}"


def amount(value: float) -> str:
    """To three figures, in thousands or millions."""
    value = float(f"{value:.3g}")
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def duration(seconds: float) -> str:
    for size, unit in ((3600, "h"), (60, "min")):
        if seconds >= size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.1f} s"


def memory(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def listing(names: list[str], most: int = 8) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def shorten(name: str, longest: int = 30) -> str:
    """Keeps both ends, since long names often differ only at one."""
    half = longest // 2
    return name if len(name) <= longest else f"{name[: half - 1]}…{name[-half:]}"
