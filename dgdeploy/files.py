"""Writing outputs so that a reader sees the old file or the whole new one, and recognising files again."""

import errno
import glob
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from dgdeploy.errors import DgdeployError

LOCK_SUFFIX = ".lock"
NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG

_reservations: ContextVar[tuple[ExitStack, set[Path]] | None] = ContextVar("reservations", default=None)


def require_new_file(path: Path, *, force: bool, suffixes: tuple[str, ...], option: str = "--out") -> None:
    """Refuse an unusable output path before any work is spent on it. Inside `reserving_outputs`, reserve it too."""
    if path.is_dir():
        raise DgdeployError(f"The output {path} is a folder", f"Name a file, such as {path / ('out' + suffixes[0])}.")
    if path.suffix.lower() not in suffixes:
        raise DgdeployError(f"The output {path} has the wrong extension", f"End its name in {' or '.join(suffixes)}.")
    if force or not path.exists():
        require_writable_parent(path, option)
        _reserve(path, option)
    if path.exists() and not force:  # under the reservation, since another writer may just have finished
        raise DgdeployError(f"{path} already exists", f"Choose another {option}, or pass --force to replace it.")


@contextmanager
def reserving_outputs() -> Iterator[None]:
    """Until the block ends, no other process or thread can reserve a path that `require_new_file` has accepted."""
    with ExitStack() as held:
        if _reservations.get() is None:
            held.callback(_reservations.reset, _reservations.set((held, set())))
        yield


def _reserve(path: Path, option: str) -> None:
    mark = path.parent.resolve() / f".{path.name}.reserved"
    if not (reservations := _reservations.get()) or mark in reservations[1]:
        return
    from filelock import Timeout

    held, marks = reservations
    for folder in reversed(mark.parents):
        if not folder.exists():
            folder.mkdir(exist_ok=True)
            held.callback(_remove_if_empty, folder)
    try:
        held.enter_context(_holding(mark, wait=False))
    except Timeout:
        raise DgdeployError(f"Another process is writing {path}", f"Wait for it, or choose another {option}.") from None
    marks.add(mark)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def require_writable_parent(path: Path, option: str = "--out") -> None:
    nearest = next(parent for parent in path.absolute().parents if parent.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise DgdeployError(f"Cannot write {path}: {nearest} is not a writable folder", f"Choose another {option}.")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling to write to. It replaces `path` if the block succeeds, and is removed otherwise.

    Drafts of `path` that killed processes left are removed first.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_drafts(path)
    draft = path.with_name(f".{path.stem}.{secrets.token_hex(4)}.part{path.suffix}")
    try:
        with _holding(draft, wait=True):
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(path)
    except OSError as error:
        if error.errno in NO_ROOM:  # such an error names the hidden draft, or nothing
            error.filename = str(path)
        raise


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Take turns with other processes, for an output that is more than one file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _holding(path.with_name(f".{path.name}.turn"), wait=True):
        yield


@contextmanager
def _holding(draft: Path, *, wait: bool) -> Iterator[None]:
    """Own a draft, and remove it at the end. The system frees the lock of a process that dies."""
    from filelock import FileLock  # slow to import, and most commands write nothing

    lock_path = draft.with_name(draft.name + LOCK_SUFFIX)
    lock = FileLock(lock_path, blocking=wait)
    lock.acquire()
    try:
        yield
    finally:
        draft.unlink(missing_ok=True)
        lock.release()
        lock_path.unlink(missing_ok=True)


def _remove_abandoned_drafts(path: Path) -> None:
    pattern = f".{glob.escape(path.stem)}.{'[0-9a-f]' * 8}.part{glob.escape(path.suffix)}"
    for left in [*path.parent.glob(pattern), *path.parent.glob(pattern + LOCK_SUFFIX)]:
        # A live writer's lock times out, and another user's draft may not be ours to remove.
        with suppress(OSError), _holding(left.with_name(left.name.removesuffix(LOCK_SUFFIX)), wait=False):
            pass


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def stamp(path: Path) -> str:
    """Tells that a file has changed, without reading it. Prediction journals store it."""
    try:
        status = path.stat()
    except OSError:
        return "unreadable"
    return f"{status.st_size} {status.st_mtime_ns}"


def file_digest(path: Path) -> str:
    return digest(path.read_bytes())


def digest(content: bytes) -> str:
    """Recognises the same content under another name."""
    return sha256(content)[:16]


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
