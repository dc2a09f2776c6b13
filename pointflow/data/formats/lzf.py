"""LZF, the compression inside PCD files."""

import numba
import numpy as np

from pointflow.data.formats.damage import damaged

_BEST_RATIO = 88  # Three bytes stand for at most 264.
_LONGEST_LITERAL = 32


def decompress(packed: bytes, size: int) -> bytes:
    """Exactly `size` bytes, or an error."""
    if size <= _BEST_RATIO * len(packed):
        out = np.empty(size, np.uint8)
        if _expand(np.frombuffer(packed, np.uint8), out):
            return out.tobytes()
    raise damaged(f"the compressed data do not expand to the declared {size:,} bytes")


def store(data: bytes) -> bytes:
    """Valid LZF that saves nothing: runs of literal bytes, each after its length less one."""
    starts = np.arange(0, len(data), _LONGEST_LITERAL)
    lengths = np.diff(starts, append=len(data))
    return np.insert(np.frombuffer(data, np.uint8), starts, lengths - 1).tobytes()


@numba.njit(cache=True, nogil=True)
def _expand(packed: np.ndarray, out: np.ndarray) -> bool:
    """Whether `packed` is valid and fills `out` exactly."""
    at = filled = 0
    while at < len(packed):
        length, low = packed[at] // 32, packed[at] % 32
        if length == 0:  # A run of literal bytes.
            source, start, length = packed, at + 1, low + 1
            at += 1 + length
        else:  # A repeat of earlier output, which it may overlap.
            at += 3 if length == 7 else 2
            if at > len(packed):
                return False
            length += 2 + (packed[at - 2] if length == 7 else 0)
            source, start = out, filled - (low * 256 + packed[at - 1] + 1)
        if start < 0 or at > len(packed) or filled + length > len(out):
            return False
        for byte in range(length):
            out[filled + byte] = source[start + byte]
        filled += length
    return filled == len(out)
