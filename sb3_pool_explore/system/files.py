"""Writing files so that a kill or a full disk leaves the last good one in place."""

import io
import itertools
import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from sb3_pool_explore.errors import InputError

LOCK_SECONDS = 5

File = str | Path | io.BufferedIOBase


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[io.BufferedWriter]:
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


def write_whole(destination: File, suffix: str, write: Callable[[io.BufferedIOBase], None]) -> None:
    """For SB3's writers, which take an open file, or a path that may lack its suffix."""
    if not isinstance(destination, str | os.PathLike):
        write(destination)
        return
    with atomic_write(destination if Path(destination).suffix else f"{Path(destination)}{suffix}") as file:
        write(file)


def write_json(path: Path, value: object) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(value, indent=1, default=str).encode())


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make a folder ours alone. A process that is just saving and leaving gets a few seconds."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(timeout=LOCK_SECONDS)
    except Timeout as error:
        raise InputError(f"Another process is working in {folder}. Wait for it, or use another folder.") from error
    with held:
        yield


def remove_partial_files(folder: Path) -> None:
    """Those that a kill left behind. No one may be writing in the folder."""
    for partial in folder.glob(".*.partial"):
        partial.unlink()


def new_folder(parent: Path, name: str) -> Path:
    """Make the first of ``name_1``, ``name_2``, ... that does not exist."""
    parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (folder := parent / f"{name}_{number}").mkdir()
            break
    return folder
