"""The exceptions that do not mean "the program is wrong"."""


class InputError(ValueError):
    """Bad input. The message names the file or argument, the cause and the remedy."""


class Terminated(SystemExit):
    """SIGTERM stopped the work, which the same call resumes. The exit status is 143."""
