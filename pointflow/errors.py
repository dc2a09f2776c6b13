"""The one exception that reaches users as a message, with no traceback."""


class InputError(Exception):
    """Something the user can mend. The message names the place, the cause and the mend."""
