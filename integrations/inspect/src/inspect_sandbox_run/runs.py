"""A sample's detached run, and the directory that holds all of it."""

import json
import os
import re
import secrets
import shutil
import tempfile
from dataclasses import dataclass
from logging import INFO, WARNING, getLogger
from pathlib import Path
from typing import Any

import anyio

from . import process
from .evaluation import EvalPaths

logger = getLogger(__name__)
_told: set[str] = set()


def program() -> str:
    if not (found := shutil.which("sandbox-run")):
        raise RuntimeError("sandbox-run is not on PATH: install it, or add its directory")
    return os.path.abspath(found)


def runs_dir() -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (state if state.is_absolute() else Path.home() / ".local/state") / "inspect-sandbox-run"


def rules(paths: list[Path]) -> list[dict[str, object]]:
    return [{"path": str(path).replace("${", "$${"), "literal": True} for path in dict.fromkeys(paths)]


@dataclass(frozen=True)
class Run:
    directory: Path

    @classmethod
    def all(cls) -> list["Run"]:
        return [cls(directory) for directory in sorted(runs_dir().glob("inspect-*"))]

    @classmethod
    def new(cls) -> "Run":
        return cls(runs_dir() / f"inspect-{secrets.token_hex(6)}")

    @property
    def name(self) -> str:
        return self.directory.name

    def command(self, *words: str) -> list[str]:
        return [program(), *words, f"--state-dir={self.directory / 'state'}"]

    async def start(self, policy: str | None, paths: EvalPaths) -> None:
        self.directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.directory.mkdir()
        workspace, hiding = self._make_workspace(), self.directory / "hidden.json"
        protected = [*paths.protected, self.directory.parent]
        hiding.write_text(json.dumps({"filesystem": {"denyRead": rules(paths.denied), "protected": rules(protected)}}))
        # `eval` works on a copy, where a hook or an .envrc that the model writes is not set aside.
        policies = [f"--policy={it}" for it in ("eval", policy, hiding) if it]
        command = self.command("--detach", f"--name={self.name}", "--no-user-policy", *policies)
        # A launch that is cut short would race with the cleanup.
        with anyio.CancelScope(shield=True):
            launch = await process.run(command, cwd=workspace, env={"TASK_DIR": str(paths.task_dir)})
        notes = launch.stderr.text.strip()
        if launch.status != 0:
            raise RuntimeError(f"The sandbox did not start. {notes}")
        # Once for all samples, whose notes differ only in their IDs.
        if notes and (kind := re.sub("[0-9a-f]{12}", "", notes)) not in _told:
            _told.add(kind)
            logger.warning(notes)

    def _make_workspace(self) -> Path:
        """It gives the copy its path. A second user could not enter the home, and models clear out /tmp."""
        parent = Path("/var/tmp" if os.access("/var/tmp", os.W_OK) else tempfile.gettempdir(), self.name)
        parent.mkdir(mode=0o700)
        (self.directory / "outside").symlink_to(parent)
        (parent / "work").mkdir()
        (parent / "work").chmod(0o755)
        return parent / "work"

    async def status(self) -> dict[str, Any] | None:
        """Its entry in `ps`, while it runs."""
        listing = await process.run(self.command("ps", "--json"))
        if listing.status != 0:
            raise RuntimeError(listing.stderr.text)
        return next((run for run in json.loads(listing.stdout.bytes)["runs"] if run["name"] == self.name), None)

    async def _events(self, kind: str) -> list[dict[str, Any]]:
        log = await process.run(self.command("logs", self.name, "--json"), limit=64 << 20)
        return [event for event in map(json.loads, log.stdout.bytes.splitlines()) if event["kind"] == kind]

    async def limits_reached(self) -> str:
        return "; ".join(event["message"] for event in await self._events("limit"))

    async def remove(self) -> None:
        with anyio.CancelScope(shield=True):
            stop = await process.run(self.command("stop", self.name))
            if stop.status != 0 and await self.status():
                raise RuntimeError(stop.stderr.text)
            # Such as files that could not be collected, which are about to be removed.
            ended = await self._events("ended") if stop.stderr.bytes else []
            logger.log(WARNING if any(event.get("error") for event in ended) else INFO, stop.stderr.text)
            # The model may have left directories that `rmtree` could not enter.
            for copy in self.directory.glob("state/copies/*/tree"):
                await process.run(self.command("changes", "discard", copy.parent.name))
            # A killed runner leaves its image's layer, whose files may belong to subordinate ids.
            if any(self.directory.glob("state/layers/*")):
                await process.run(self.command("prune"))
            for directory in ((self.directory / "outside").resolve(), self.directory):
                if directory.exists():
                    await anyio.to_thread.run_sync(shutil.rmtree, directory)
