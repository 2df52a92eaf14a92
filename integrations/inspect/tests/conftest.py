import os
import subprocess
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest
from inspect_ai.util import SandboxEnvironment

from support import started


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture(autouse=True)
def home(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    """A made-up home and a place to start from. No test may leave a run behind."""
    for name in ("home", "start"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("STATE", "DATA", "CACHE", "CONFIG"):
        monkeypatch.delenv(f"XDG_{name}_HOME", raising=False)
    monkeypatch.chdir(tmp_path / "start")
    yield tmp_path / "home"
    assert list(tmp_path.glob("home/.local/state/inspect-sandbox-run/*")) == []


@pytest.fixture
async def box() -> AsyncIterator[SandboxEnvironment]:
    async with started() as environment:
        yield environment


@pytest.fixture(scope="session")
def image(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A Debian root that is the caller's own, in a task's directory."""
    copy = tmp_path_factory.mktemp("suite") / "image"
    subprocess.run(["cp", "-a", Path(os.environ["SANDBOX_RUN_TOOLS"], "images/debian"), copy], check=True)
    return copy
