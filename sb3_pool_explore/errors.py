"""Errors that name their cause and the mend."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something that the user gave cannot be used. The command prints it without a traceback."""


class MissingFileError(InputError, FileNotFoundError):
    """A file that the user named is not there."""


class ActionSpaceError(InputError, AssertionError):
    """The env's actions are not discrete. SB3's DQN raises an AssertionError here, so this is one too."""


def check_format(what: object, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(f"{what} has format {found}, but this release reads up to {newest}. Upgrade sb3-pool-explore.")


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones, with the nearest as a suggestion."""
    spellings = {word.lower(): word for word in known}
    nearest = difflib.get_close_matches(str(name).lower(), spellings, n=1)
    if nearest:
        return InputError(f"Unknown {kind} {name!r}. Did you mean {spellings[nearest[0]]!r}?")
    return InputError(f"Unknown {kind} {name!r}. Choose from: {', '.join(sorted(spellings.values()))}.")
