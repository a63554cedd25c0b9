"""The user's folder of conversions, finished and unfinished."""

import contextlib
import os

import filelock

from xlnet_tf import files
from xlnet_tf.display import Display


def home() -> str:
    return os.path.join(files.cache_folder(), "converted")


def is_writable() -> bool:
    with contextlib.suppress(OSError):
        os.makedirs(home(), exist_ok=True)
    return os.access(home(), os.W_OK)


def locked(path: str, origin: str, display: Display) -> filelock.AcquireReturnProxy:
    """The system lets go of the lock however the process ends."""
    lock = filelock.FileLock(f"{path}.lock")
    try:
        return lock.acquire(timeout=0)
    except filelock.Timeout:
        display.say(f"Another process is converting {origin}. Waiting for it.")
        return lock.acquire()
