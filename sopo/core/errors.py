"""Failures that the command line reports as one message, without a traceback."""


class SopoError(Exception):
    """The work could not be finished."""

    exit_code = 1
    on_every_rank = False  # if so, the first rank alone reports it


class InputError(SopoError):
    """A file, flag or setting cannot be used."""

    exit_code = 2


class Interrupted(SopoError):
    """Ctrl-C or SIGTERM."""

    exit_code = 130
