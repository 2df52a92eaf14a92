"""Inspect's own checks of a provider."""

import pytest
from inspect_ai.util import SandboxEnvironment, SandboxUserUnsupportedError
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

# They add an account to /etc/passwd, and switch to it.
NEED_A_SECOND_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}


@pytest.fixture
def sandbox_env(request: pytest.FixtureRequest, box: SandboxEnvironment) -> SandboxEnvironment:
    if request.node.originalname in NEED_A_SECOND_USER:
        errors = (AssertionError, SandboxUserUnsupportedError)
        request.applymarker(pytest.mark.xfail(reason="needs a second user", raises=errors, strict=True))
    return box
