"""Shared memory on which a job posts its task and progress. Posting takes no lock and waits for nobody."""

import contextlib
import math
import mmap
import os
import struct
import zlib

VARIABLE = "WORKERWATCH_BOARD"
_SIZE = 16384
_PREFIX = "workerwatch-board-"
# The progress is followed by its negative, and the task has a checksum, so a read during a write is noticed.
_PROGRESS = struct.Struct("dd")
_TASK = struct.Struct("II")
_TEXT_AT = _PROGRESS.size + _TASK.size


class Board:
    """A small mapped file. `path` is empty if no other program can find it."""

    def __init__(self, descriptor: int, path: str = "") -> None:
        self.descriptor = descriptor
        self.path = path
        self._memory = mmap.mmap(descriptor, _SIZE)
        self._progress: float | None = None
        self._task = b""

    @classmethod
    def create(cls, *, named: bool) -> "Board":
        """A blank board. It has a name only if asked, and if some folder takes a file."""
        anonymous = getattr(os, "memfd_create", None)
        folders = ("/tmp", "/dev/shm", os.environ.get("TMPDIR") or "/var/tmp") if named or not anonymous else ()
        for folder in folders:
            path = f"{folder}/{_PREFIX}{os.urandom(8).hex()}"
            try:
                board = cls(_blank(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)), path)
            except OSError:
                _remove(path)
                continue
            if not named:
                board.unlink()
            return board
        if not anonymous:
            raise OSError("no temporary folder can be written to")
        return cls(_blank(anonymous("workerwatch")))

    @classmethod
    def inherited(cls) -> "Board | None":
        """The board of the `workerwatch run` that this process is under, if it is on this machine."""
        path = os.environ.get(VARIABLE, "")
        if not path.rpartition("/")[2].startswith(_PREFIX):
            return None
        with contextlib.suppress(OSError):
            descriptor = os.open(path, os.O_RDWR)
            if os.fstat(descriptor).st_size == _SIZE:
                return cls(descriptor)
            os.close(descriptor)
        return None

    def post_progress(self, progress: float | None) -> None:
        """None takes it down."""
        value = math.inf if progress is None else progress
        self._memory[: _PROGRESS.size] = _PROGRESS.pack(value, -value)

    def post_task(self, text: bytes) -> None:
        """The JSON of a Task, or nothing."""
        self._memory[_PROGRESS.size : _TEXT_AT + len(text)] = _TASK.pack(len(text), zlib.crc32(text)) + text

    def progress(self) -> float | None:
        """The last progress that was posted whole."""
        value, negative = _PROGRESS.unpack_from(self._memory)
        if value == -negative:
            self._progress = value if 0 <= value <= 1e18 else None
        return self._progress

    def task(self) -> bytes:
        """The last task that was posted whole."""
        length, checksum = _TASK.unpack_from(self._memory, _PROGRESS.size)
        if zlib.crc32(text := self._memory[_TEXT_AT : _TEXT_AT + length]) == checksum:
            self._task = text
        return self._task

    def touch(self) -> None:
        """Keep the cleaners of /tmp off the file during a long job."""
        with contextlib.suppress(OSError):
            os.utime(self.descriptor)

    def unlink(self) -> None:
        """Remove the name. Whoever has the board open keeps it."""
        if self.path:
            _remove(self.path)
        self.path = ""

    def close(self) -> None:
        """Let go of it in this process."""
        self._memory.close()
        os.close(self.descriptor)


def _blank(descriptor: int) -> int:
    # Written out in full: on a full disk, a store to a hole in a mapped file would kill the job with SIGBUS.
    try:
        if os.write(descriptor, _PROGRESS.pack(math.inf, -math.inf).ljust(_SIZE, b"\0")) < _SIZE:
            raise OSError("the disk is full")
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)  # noqa: PTH108 - pathlib is slow to import, and the job has yet to start
