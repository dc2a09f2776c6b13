"""Random changes to a crop. All randomness comes from the generator that is passed in."""

import numpy as np

from pointflow.config.scenes import SceneAugmentation
from pointflow.data.augment import rotation

_USUALLY = 0.95  # how often a colour shift, or noise, is applied


def draw_matrix(random: np.random.Generator, settings: SceneAugmentation) -> np.ndarray:
    matrix = rotation(2, random.uniform(0, 2 * np.pi)) if settings.rotate else np.eye(3)
    if settings.flip and random.random() < 0.5:
        matrix[:, 0] *= -1
    # A shear and not a turn: on a hillside, walls and trunks still stand upright.
    shear = np.eye(3)
    shear[:2, 2] = random.uniform(-settings.slope, settings.slope, 2)
    smallest, largest = settings.scale
    return matrix @ shear * random.uniform(smallest, largest)


def recolour(
    colour: np.ndarray, random: np.random.Generator, settings: SceneAugmentation
) -> np.ndarray:
    """(n, 3) from 0 to 1."""
    if random.random() < settings.contrast:
        low, span = colour.min(axis=0), np.ptp(colour, axis=0)
        stretched = np.divide(colour - low, span, out=colour.copy(), where=span > 0)
        colour = colour + random.random() * (stretched - colour)
    if settings.colour_shift and random.random() < _USUALLY:
        colour = (colour + random.uniform(-1, 1, 3) * settings.colour_shift).clip(0, 1)
    if settings.colour_noise and random.random() < _USUALLY:
        colour = (colour + random.normal(0, settings.colour_noise, colour.shape)).clip(0, 1)
    if settings.hue or settings.saturation:
        turn, factor = random.uniform(-1, 1, 2) * (settings.hue, settings.saturation)
        colour = shift_hue(colour, turn, 1 + factor)
    return colour


def shift_hue(colour: np.ndarray, turn: float, factor: float) -> np.ndarray:
    """Adds `turn`, in whole turns, to the hue, and multiplies the saturation by `factor`."""
    red, green, blue = channels = np.ascontiguousarray(colour.T, np.float32)
    value = channels.max(axis=0)
    chroma = value - channels.min(axis=0)
    sixths = np.select(
        [value == red, value == green],
        [green - blue, blue - red + 2 * chroma],
        red - green + 4 * chroma,
    ) / np.where(chroma > 0, chroma, 1)
    phases = (sixths + np.float32(6 * turn) + np.array([[5], [3], [1]], np.float32)) % 6
    chroma = np.minimum(chroma * np.float32(factor), value)
    return (value - chroma * np.minimum(phases, 4 - phases).clip(0, 1)).T
