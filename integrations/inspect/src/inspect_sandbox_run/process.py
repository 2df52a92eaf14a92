"""Runs a process to its end.

Inspect's `subprocess` waits for the end of the output instead, so `server &` would hang it, even past its timeout.
"""

import array
import fcntl
import os
import tempfile
import termios
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio

CHUNK_BYTES = 1 << 16


class Output:
    """A pipe, and the last `limit` bytes that came through it."""

    def __init__(self, limit: int) -> None:
        self.bytes = bytearray()
        self.is_cut = False
        self._limit = limit
        self._reader, self.writer = os.pipe()
        # Otherwise a command that runs as another user could not open its /dev/stdout.
        os.fchmod(self.writer, 0o622)

    @property
    def text(self) -> str:
        return self.bytes.decode(errors="replace")

    async def follow(self) -> None:
        """Never returns, since the pipe's other end is open here too."""
        while True:
            await anyio.wait_readable(self._reader)
            self._take(CHUNK_BYTES)

    def close(self) -> None:
        os.close(self.writer)
        waiting = array.array("i", [0])
        fcntl.ioctl(self._reader, termios.FIONREAD, waiting)
        self._take(waiting[0])
        threading.Thread(target=self._discard, daemon=True).start()

    def _take(self, count: int) -> None:
        self.bytes += os.read(self._reader, count)
        self.is_cut |= len(self.bytes) > self._limit
        del self.bytes[: -self._limit]

    def _discard(self) -> None:
        """What was left in the background would die at its next write to a closed pipe."""
        with open(self._reader, "rb", buffering=0) as pipe:
            while pipe.read(CHUNK_BYTES):
                pass


@dataclass
class Finished:
    status: int | None
    """As a shell gives it, or None if the time ran out."""
    stdout: Output
    stderr: Output


async def run(
    command: Sequence[str],
    *,
    input: bytes = b"",
    cwd: Path = Path("/"),
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    limit: int = 1 << 20,
) -> Finished:
    """The process is killed if the time runs out or the task is cancelled."""
    finished = Finished(None, Output(limit), Output(limit))
    try:
        with tempfile.TemporaryFile() as stdin:
            stdin.write(input)
            stdin.seek(0)
            # In a session of its own, Ctrl-C cannot end it halfway through a cleanup.
            process = await anyio.open_process(
                command,
                stdin=stdin,
                stdout=finished.stdout.writer,
                stderr=finished.stderr.writer,
                cwd=cwd,
                env={**os.environ, **(env or {})},
                start_new_session=True,
            )
        # Leaving `process` kills it if it was cancelled, and waits.
        with anyio.move_on_after(timeout):
            async with process, anyio.create_task_group() as readers:
                readers.start_soon(finished.stdout.follow)
                readers.start_soon(finished.stderr.follow)
                status = await process.wait()
                finished.status = status if status >= 0 else 128 - status
                readers.cancel_scope.cancel()
    finally:
        finished.stdout.close()
        finished.stderr.close()
    return finished
