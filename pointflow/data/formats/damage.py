"""The errors that every format shares."""

from pointflow.errors import InputError


def damaged(cause: str) -> InputError:
    """For a fault that nobody would mend by hand."""
    return InputError(f"{cause}. The file is damaged or cut short: copy or export it again.")


def check_declared(declared: int, present: int, things: str) -> None:
    """Compares a header's count with the file. Call it before allocating by that count."""
    if declared != present:
        raise damaged(f"the header declares {declared:,} {things} but the file holds {present:,}")
