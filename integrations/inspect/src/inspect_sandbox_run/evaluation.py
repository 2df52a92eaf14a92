"""What Inspect knows of the running eval, and does not tell a provider. All use of its private modules is here."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from inspect_ai._eval.task.enqueue import creator_attempt
from inspect_ai._eval.task.util import task_file, task_run_dir
from inspect_ai._util.appdirs import inspect_cache_dir, inspect_data_dir
from inspect_ai._util.file import local_path
from inspect_ai.log._samples import sample_active
from inspect_ai.util import concurrency
from inspect_ai.util._subprocess import max_subprocesses_context_var


@dataclass
class EvalPaths:
    task_dir: Path
    denied: list[Path]
    """A policy can grant what lies below these, such as an image."""
    protected: list[Path]
    """No policy can open these."""


def eval_paths() -> EvalPaths:
    task_dir = launch_dir = Path.cwd()
    # These hold transcripts, and the model's cached replies.
    protected = [inspect_data_dir(None), inspect_cache_dir(None)]
    if sample := sample_active():
        attempt = creator_attempt()
        if not attempt or not (options := attempt.record.options):
            raise RuntimeError("sandbox-run cannot tell which task this sample belongs to, so it cannot hide its files")
        task_dir, launch_dir = Path(task_run_dir(options.task, options.eval_wd)), Path(options.eval_wd)
        protected += existing(task_file(options.task)) + existing(options.task.dataset.location)
        protected += existing(sample.log_location.rpartition("/")[0] or ".")
    # A sandbox has its own of these three, which a deny would take from an image.
    denied = [path for path in (task_dir, launch_dir) if str(path) not in ("/", "/tmp", "/var/tmp")]
    return EvalPaths(task_dir, denied, protected)


def existing(location: str | None) -> list[Path]:
    """A location can also be a URL, or the name of a dataset on a hub."""
    path = Path(local_path(location or ""))
    return [path.absolute()] if location and path.exists() else []


def subprocess_slot() -> AbstractAsyncContextManager[object]:
    """One of `--max-subprocesses`."""
    return concurrency("subprocesses", max_subprocesses_context_var.get(), resizable=True)
