"""Writing files so that a kill or a full disk leaves the last good one in place."""

import itertools
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter
from pathlib import Path


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BufferedWriter]:
    """A binary file that replaces ``path`` only once it is whole and on the disk."""
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror}. Not saved; any earlier file is unchanged", str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def new_folder(parent: Path, name: str) -> Path:
    """Make the first of ``name_1``, ``name_2``, ... that does not exist."""
    parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (folder := parent / f"{name}_{number}").mkdir()
            break
    return folder
