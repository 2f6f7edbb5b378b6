"""Failures that the command line reports as one message, without a traceback."""


class SopoError(Exception):
    """The work could not be finished."""

    exit_code = 1
    on_every_rank = False  # if so, each node's first rank alone reports it
    can_save = True  # whether a checkpoint may still be written


class InputError(SopoError):
    """A file, flag or setting cannot be used."""

    exit_code = 2


class GateFailed(SopoError):
    """The work was done, and its result is past a limit that the user set."""

    exit_code = 3


class Interrupted(SopoError):
    """Ctrl-C or SIGTERM."""

    exit_code = 130
