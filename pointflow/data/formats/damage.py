"""The errors that every format shares."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from pointflow.errors import InputError

PADDING = b"\0\x1a\t\r\n "
"""What may follow the data: zeros up to a block's end, DOS's end mark, or white space."""
_MEMORY_SHARE = 8  # Parsing and labelling hold several copies of the data at once.


def damaged(cause: str) -> InputError:
    """For a fault that nobody would mend by hand."""
    return InputError(f"{cause}. The file is damaged or cut short: copy or export it again.")


@contextmanager
def as_damage(cause: str) -> Iterator[None]:
    """Around a library that answers a bad file with whatever exception comes up."""
    try:
        yield
    except (InputError, OSError, MemoryError):
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise damaged(f"{cause} ({reason})") from None


def check_declared(declared: int, present: int, things: str) -> None:
    """Compares a header's count with the file. Call it before allocating by that count."""
    if declared != present:
        raise damaged(f"the header declares {declared:,} {things} but the file holds {present:,}")


def check_room(declared: int, least_bytes: int, room: int, things: str) -> None:
    """Whether `room` bytes could hold what a header declares, at `least_bytes` for each."""
    if declared * least_bytes > room:
        raise damaged(
            f"the header declares {declared:,} {things} but the file has room for at most "
            f"{max(room, 0) // least_bytes:,}"
        )


def check_records(declared: int, size: int, body: bytes, things: str) -> None:
    """Whether `body` is that many records of `size` bytes, and then padding at most."""
    if len(body) < declared * size or body[declared * size :].strip(PADDING):
        check_declared(declared, len(body) // size, things)


def check_fits_memory(size: int) -> None:
    """Call it before holding `size` bytes of a file at once."""
    limit = psutil.virtual_memory().total // _MEMORY_SHARE
    if size > limit:
        raise InputError(
            f"{size / 1e9:,.1f} GB is too much to read at once. The limit is {limit / 1e9:,.1f} "
            f"GB, 1/{_MEMORY_SHARE} of this machine's memory. Split the file into smaller ones. "
            "For segmentation, LAS and LAZ may have any size."
        )
