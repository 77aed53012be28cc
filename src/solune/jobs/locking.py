"""The lock between runs, which the operating system releases if its process is killed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from solune.errors import SoluneError
from solune.files import translate_write_errors


@contextmanager
def hold_lock(lock_path: Path, output: Path, timeout: float = 0) -> Iterator[None]:
    """Hold the file `lock_path` exclusively, and delete it afterwards.

    Args:
        lock_path: The lock file.
        output: The output that it protects, which errors name.
        timeout: How many seconds to wait for another holder.

    Raises:
        SoluneError: If another run still holds the lock after `timeout`.
    """
    lock = FileLock(lock_path, timeout=timeout, thread_local=False)
    with translate_write_errors(output):
        try:
            lock.acquire()
        except Timeout as error:
            raise SoluneError(
                "is being written by another run; wait for it, or choose another output", output
            ) from error
    try:
        yield
    finally:
        # Unlink before the release: a waiter that then locks the unlinked inode detects that, and retries.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()


def is_locked(lock_path: Path) -> bool:
    """Return whether a run holds the file `lock_path`. If none does, delete the file."""
    with suppress(SoluneError), hold_lock(lock_path, lock_path):
        return False
    return True
