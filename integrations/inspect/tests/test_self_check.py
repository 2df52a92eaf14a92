"""Inspect's own checks of a provider."""

from collections.abc import AsyncIterator
from pathlib import Path

import pytest
from inspect_ai.util import SandboxEnvironment
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from support import started

# They add an account and switch to it, which only the root of an image can.
NEED_A_SECOND_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}


@pytest.fixture
async def sandbox_env(request: pytest.FixtureRequest, image: Path) -> AsyncIterator[SandboxEnvironment]:
    as_root: dict[str, object] = {"filesystem": {"rootfs": str(image)}, "uid": 0}
    async with started(as_root if request.node.originalname in NEED_A_SECOND_USER else None) as box:
        yield box
