"""The colours of classes. None is red or grey, which mean an error and no label."""

_CLASSES = (
    *("#4e9be6", "#d9b36c", "#8fd95a", "#b07ae8", "#1fa67f", "#f58a2c", "#6fdcf0", "#f28fc4"),
    *("#e8e64f", "#c94fb8", "#5f66e0", "#a9714b", "#c9d3fa", "#3f8f35", "#9aa33a", "#b4f0d0"),
    *("#2b7f9e", "#f7c9a8", "#8a5fa8", "#7fb8a0"),
)
NEUTRAL, ERROR, OMISSION = "#9aa5b4", "#ff3b4e", "#ffd23f"


def class_colours(count: int) -> list[str]:
    return list(map(class_colour, range(count)))


def class_colour(label: int) -> str:
    return _CLASSES[label % len(_CLASSES)]
