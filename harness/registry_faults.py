"""Makes a process kill itself at one step of a write to the registry."""

import os
import signal

from dishstream import deployment

CRASH_STEPS = ("before", "during", "after")


def install_crash_hook(table, step):
    """Send SIGKILL to this process at `step`, one of `CRASH_STEPS`, of its first write to `table`."""
    open_store = deployment.open_store
    deployment.open_store = lambda settings: _patch_store_write(open_store(settings), table, step)


def _patch_store_write(store, table, step):
    write = store.write

    def write_and_crash(changes, expect=None):
        if not any(name == table and value for (name, _), value in changes.items()):
            return write(changes, expect)
        if step != "before":
            write(_CrashingChanges(changes) if step == "during" else changes, expect)
        return _kill_self()

    store.write = write_and_crash
    return store


class _CrashingChanges(dict):
    """Crashes after iteration: Redis then holds unreferenced chunks, and SQLite has deleted the old rows."""

    def items(self):
        yield from super().items()
        _kill_self()


def _kill_self():
    os.kill(os.getpid(), signal.SIGKILL)
