"""The one exception that means "the input is wrong", as opposed to "the program is"."""


class InputError(ValueError):
    """Bad input. The message names the file or argument, the cause and the remedy."""
