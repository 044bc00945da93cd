"""The one exception that means "the input is at fault", which the commands print without a traceback."""


class InputError(ValueError):
    """Bad input. The message names the file, line or value, and says what to do."""
