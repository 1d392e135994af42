"""A file lock that allows one embedded process per role. The OS releases it when the holder exits."""

import fcntl
import os
from pathlib import Path

from dishstream.events.topics import Role
from dishstream.utils.database import build_storage_error


class RoleLock:
    def __init__(self, home: Path, role: Role) -> None:
        path = home / f"{role}.lock"
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise build_storage_error(path, error) from error

    def try_acquire(self, *, shared: bool = False) -> bool:
        try:
            fcntl.flock(self._descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def close(self) -> None:
        os.close(self._descriptor)
