"""Importing this registers the sandbox type `sandbox-run` with Inspect."""

from .provider import SandboxRunEnvironment

__all__ = ["SandboxRunEnvironment"]
