"""Inspect's `SandboxEnvironment`, on `sandbox-run --detach` and `sandbox-run exec`."""

import errno
import os
import re
import shlex
from contextlib import nullcontext
from contextvars import ContextVar
from logging import getLogger
from typing import Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from . import process
from .evaluation import eval_paths, subprocess_slot
from .runs import Run, program

logger = getLogger(__name__)

TYPE = "sandbox-run"
FILE_SECONDS = 600
# The model may be able to write to directories on the sandbox's own PATH.
FILE_ENV = {"PATH": "/usr/bin:/bin:/run/current-system/sw/bin", "LC_ALL": "C"}
# Opening a FIFO would wait for its other end.
NO_FIFO = '[ ! -p "$1" ] || { echo "$1: Permission denied" >&2; exit 1; }; '
READ = NO_FIFO + 'exec head -c "$2" "$1"'
WRITE = NO_FIFO + '{ [ -e "${1%/*}/" ] || mkdir -p "${1%/*}"; } && exec tee "$1" >/dev/null'
ERRNOS = {os.strerror(number): number for number in errno.errorcode} | {"Read-only file system": errno.EACCES}

# The runs that were started since `task_init`, and are not removed yet.
_runs: ContextVar[set[Run]] = ContextVar("sandbox_run_runs")


@sandboxenv(name=TYPE)
class SandboxRunEnvironment(SandboxEnvironment):
    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run

    @classmethod
    def config_files(cls) -> list[str]:
        return [f"{TYPE}.{extension}" for extension in ("yaml", "json", "toml")]

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        _runs.set(set())

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if not isinstance(config, str | None):
            raise ValueError(f"{TYPE} takes a policy file as its config, not a {type(config).__name__}")
        # What is no file may be a built-in policy.
        policy = os.path.abspath(config) if config and os.path.isfile(config) else config
        program()
        run = Run.new()
        environment = cls(run)
        _runs.get(set()).add(run)
        try:
            await run.start(policy, eval_paths())
            if not (await environment.exec(["/bin/sh", "-c", "test -r ."])).success:
                raise RuntimeError("The sandbox has no /bin/sh, or its workspace is the task's hidden directory")
        except BaseException:
            await remove(run)
            raise
        return {"default": environment}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await remove(environment.as_type(cls)._run)

    @classmethod
    async def task_cleanup(cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool) -> None:
        for run in list(_runs.get(set())):
            if cleanup:
                await remove(run)
            else:
                print(f"Kept {run.name}\n  enter: {shell_command(run, None)}")
                print(f"  remove: inspect sandbox cleanup {TYPE} {run.name}")

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        runs = [run for run in Run.all() if id in (None, run.name)]
        if id is not None and not runs:
            raise SystemExit(f"No sandbox is named {id}. There are: {', '.join(it.name for it in Run.all()) or 'none'}")
        removed = [await remove(run) for run in runs]
        print(f"Removed {sum(removed)} of {len(runs)} sandboxes.")
        if not all(removed):
            raise SystemExit(1)

    def default_polling_interval(self) -> float:
        return 0.2

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        async with subprocess_slot() if concurrency else nullcontext():
            status, stdout, stderr = await self._exec(cmd, input or b"", cwd, env or {}, user, timeout, limit)
        if stdout.is_cut or stderr.is_cut:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, stdout.text + stderr.text)
        if status == 126 and re.match(r"sandbox-run: cannot run .*: Permission denied\n", stderr.text):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        return ExecResult(status == 0, status, stdout.text, stderr.text)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        await self._on_file(WRITE, file, contents, user)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        contents = await self._on_file(READ, file, b"", user)
        if contents.is_cut:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return contents.bytes.decode() if text else bytes(contents.bytes)

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        if not (status := await self._run.status()):
            raise ConnectionError(f"The sandbox {self._run.name} is not running.")
        ports = [
            {
                "container_port": port["inner"],
                "protocol": "tcp",
                "mappings": [{"host_ip": "127.0.0.1", "host_port": port["outer"]}],
            }
            for port in status["ports"]
        ]
        command = shell_command(self._run, user)
        return SandboxConnection.model_validate(
            {"type": TYPE, "command": command, "ports": ports or None, "container": self._run.name}
        )

    async def _on_file(self, script: str, file: str, input: str | bytes, user: str | None) -> process.Output:
        """A process inside opens the file, so a link leads nowhere that the model could not go itself."""
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        command = ["/bin/sh", "-c", script, "sh", os.path.join(".", file), str(limit + 1)]
        status, stdout, stderr = await self._exec(command, input, None, FILE_ENV, user, FILE_SECONDS, limit)
        if status == 0:
            return stdout
        if status in (125, 126, 127):
            raise SandboxUnavailableError(f"The sandbox needs sh, head, tee and mkdir for its files. {stderr.text}")
        # The Rust coreutils add the number.
        reason = stderr.text.rpartition(": ")[2].partition(" (os error")[0].strip()
        raise OSError(ERRNOS.get(reason, errno.EIO), reason, file)

    async def _exec(
        self,
        cmd: list[str],
        input: str | bytes,
        cwd: str | None,
        env: dict[str, str],
        user: str | None,
        timeout: int | None,
        limit: int,
    ) -> tuple[int, process.Output, process.Output]:
        options = [f"--env={name}={value}" for name, value in env.items()] + ([f"--cwd={cwd}"] if cwd else [])
        command = [*exec_command(self._run, user), *options, "--", *cmd]
        data = input.encode() if isinstance(input, str) else input
        finished = await process.run(command, input=data, timeout=timeout, limit=limit)
        status, stdout, stderr = finished.status, finished.stdout, finished.stderr
        if status is None:
            output = stdout.text + stderr.text
            raise SandboxTimeoutError(f"Command timed out after {timeout} seconds", output or None, reason="command")
        # The command can give the runner's status and words too, so only a second try tells the two apart.
        if status in (125, 137) and b"sandbox-run: " in stderr.bytes:
            await self._check_usable(user)
        return status, stdout, stderr

    async def _check_usable(self, user: str | None) -> None:
        probe = await process.run([*exec_command(self._run, user), "--", "/bin/sh", "-c", ":"], timeout=FILE_SECONDS)
        if probe.status == 125 and probe.stderr.text.startswith("sandbox-run: cannot run as "):
            raise SandboxUserUnsupportedError(probe.stderr.text.strip())
        if probe.status in (125, 137, None):
            why = await self._run.limits_reached() or probe.stderr.text.strip()
            raise SandboxUnavailableError(f"The sandbox has ended, or starts no commands: {why}")


def exec_command(run: Run, user: str | None) -> list[str]:
    return run.command("exec", run.name) + ([] if user is None else [f"--user={user}"])


def shell_command(run: Run, user: str | None) -> str:
    return shlex.join([*exec_command(run, user), "--", "bash", "-l"])


async def remove(run: Run) -> bool:
    """A failure costs neither a sample its score, nor another run its cleanup."""
    try:
        await run.remove()
    except (OSError, RuntimeError) as error:
        logger.warning(f"Cannot remove {run.directory}: {error}\nTry again: inspect sandbox cleanup {TYPE} {run.name}")
        return False
    _runs.get(set()).discard(run)
    return True
