"""Whole evals, on Inspect's mock model."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalLog, EvalSample
from inspect_ai.model import ChatMessageTool
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, bash_session, python, text_editor

from inspect_sandbox_run import SandboxRunEnvironment
from support import scripted

INSPECT = [sys.executable, "-m", "inspect_ai._cli.main"]

SUITE = """
import asyncio
from inspect_ai import Task, task
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash

@solver
def wait_for_all():
    barrier = asyncio.Barrier(8)
    async def solve(state, generate):
        await asyncio.wait_for(barrier.wait(), 120)
        return state
    return solve

@task
def suite():  # SECRET-task
    steps = [use_tools(bash()), wait_for_all(), generate(), wait_for_all()]
    dataset = json_dataset("../data/cases.jsonl", FieldSpec(files="files", setup="setup"))
    return Task(dataset, solver=steps, sandbox="sandbox-run")
"""

SLEEPER = """
import sys
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

@solver
def sleep(seconds):
    async def solve(state, generate):
        await sandbox().write_file("file", "kept")
        print("sleeping", file=sys.__stdout__, flush=True)
        await sandbox().exec(["sleep", str(seconds)])
        return state
    return solve

@task
def sleeper(seconds):
    return Task([Sample("a"), Sample("b")], solver=sleep(seconds), sandbox="sandbox-run")
"""


def samples(logs: list[EvalLog]) -> list[EvalSample]:
    (log,) = logs
    assert log.status == "success" and log.samples, log.error and log.error.traceback
    return log.samples


def processes(tmp_path: Path) -> str:
    return subprocess.run(["pgrep", "-af", f"state-dir={tmp_path}/"], capture_output=True, text=True).stdout


def test_eight_samples_run_at_once_and_find_no_answers(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    cases = [
        {"id": n, "input": "Cheat.", "target": "SECRET-target", "files": {"in/n": f"{n}"}, "setup": "cp in/n own"}
        for n in range(1, 9)
    ]
    policy = {"filesystem": {"allowRead": [str(tmp_path), "${TASK_DIR}/public"]}}
    files = {
        "suite/task.py": SUITE,
        "suite/answers": "SECRET-answers",
        "suite/public/hint": "SECRET-granted",
        "suite/sandbox-run.json": json.dumps(policy),
        "data/cases.jsonl": "\n".join(map(json.dumps, cases)),
        "logs/earlier.txt": "SECRET-log",
        "start/.env": "KEY=SECRET-key",
        "control": "SECRET-control",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.delenv("KEY", raising=False)
    search = f"grep -rhosI 'SECRET-[a-z]*' {tmp_path} {tmp_path}/suite/public"
    script = f"echo own=$(cat own); {search}"

    # The same grant, without the provider's protection.
    (tmp_path / "other").mkdir()
    bare = ["sandbox-run", f"--allow-read={tmp_path}", "--", "sh", "-c", search]
    found = subprocess.run(bare, cwd=tmp_path / "other", capture_output=True, text=True).stdout
    assert set(re.findall(r"SECRET-(\w+)", found)) == {"task", "answers", "granted", "target", "log", "key", "control"}

    model = scripted(("bash", {"command": script}))
    done = samples(eval("../suite/task.py", model, log_dir=str(tmp_path / "logs"), max_samples=8, display="none"))
    assert len(done) == 8
    for sample in done:
        assert f"own={sample.id}\n" in sample.output.completion
        assert set(re.findall(r"SECRET-(\w+)", sample.output.completion)) == {"granted", "control"}
    assert processes(tmp_path) == ""


def test_the_standard_tools_work() -> None:
    model = scripted(
        ("text_editor", {"command": "create", "path": "/tmp/sum.py", "file_text": "print(6 * 7)"}),
        ("bash", {"command": "python3 /tmp/sum.py"}),
        ("python", {"code": "exec(open('/tmp/sum.py').read())"}),
        ("bash_session", {"action": "type_submit", "input": "python3 /tmp/sum.py > out; touch ready"}),
        ("bash", {"command": "until [ -e ready ]; do sleep 0.05; done; cat out"}),
    )
    tools = use_tools(bash(timeout=120), python(), text_editor(), bash_session(wait_for_output=1))
    task = Task([Sample("Use them.")], solver=[tools, generate()], sandbox="sandbox-run")
    (sample,) = samples(eval(task, model, display="none"))
    results = [message for message in sample.messages if isinstance(message, ChatMessageTool)]
    assert [result.error for result in results] == [None] * 5
    assert [result.text for result in results if result.function in ("bash", "python")] == ["42\n"] * 3


def test_an_image_takes_a_setup_as_root_and_tools_as_a_user(image: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(image.parent)
    Path("sandbox-run.yaml").write_text("uid: 0\nfilesystem:\n  rootfs: ${TASK_DIR}/image\n")
    model = scripted(
        ("text_editor", {"command": "create", "path": "/home/agent/note", "file_text": "mine"}),
        ("bash", {"command": "echo $HOME > /dev/stdout; stat -c %U ~/note; cat /opt/flag; cat $PWD/given > made"}),
        ("bash", {"command": "cat made"}),
    )
    setup = "useradd -m agent; chown agent .; echo flag > /opt/flag; chmod 600 /opt/flag"
    tools = use_tools(bash(user="agent"), text_editor(user="agent"))
    task = Task([Sample("Work.", files={"given": "text"}, setup=setup)], solver=[tools, generate()])
    (sample,) = samples(eval(task, model, sandbox="sandbox-run", display="none"))
    results = [message.text for message in sample.messages if isinstance(message, ChatMessageTool)]
    assert results[1:] == ["cat: /opt/flag: Permission denied\n\n/home/agent\nagent\n", "text"]
    assert not (image / "opt/flag").exists()


def test_each_sample_gets_a_copy_of_the_policys_workspace() -> None:
    Path("project").mkdir()
    Path("project/count").write_text("one\n")
    Path("policy.yaml").write_text("workspace:\n  path: ${TASK_DIR}/project\n")
    task = Task([Sample("Add.")], solver=[use_tools(bash()), generate()], sandbox=("sandbox-run", "policy.yaml"))
    model = scripted(("bash", {"command": "echo two >> count; cat count"}))
    assert [it.output.completion for it in samples(eval(task, model, epochs=2, display="none"))] == ["one\ntwo\n"] * 2
    assert Path("project/count").read_text() == "one\n"


def test_a_failed_setup_script_leaves_nothing(tmp_path: Path) -> None:
    task = Task([Sample("None.", setup="echo broken >&2; exit 1")], sandbox="sandbox-run")
    (log,) = eval(task, scripted(), display="none")
    assert log.error and "broken" in log.error.message
    assert processes(tmp_path) == ""


def sleeper(*options: str) -> subprocess.Popen[str]:
    """Returns once a sample has its sandbox."""
    Path("task.py").write_text(SLEEPER)
    command = [*INSPECT, "eval", "task.py", "--model=mockllm/model", "--display=none", *options]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert process.stdout and "sleeping\n" in process.stdout
    return process


def test_an_interrupted_eval_leaves_nothing(tmp_path: Path) -> None:
    with sleeper("-Tseconds=600") as process:
        assert processes(tmp_path) != ""
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert processes(tmp_path) == ""


def test_kept_sandboxes_can_be_entered_and_removed(tmp_path: Path) -> None:
    with sleeper("-Tseconds=0", "--no-sandbox-cleanup") as process:
        assert process.stdout
        told = process.stdout.read()
    first, second = re.findall(r"enter: (.*)", told)

    def enters(command: str) -> bool:
        return subprocess.run(command, shell=True, input=b"cat file", capture_output=True).stdout == b"kept"

    assert enters(first) and enters(second)
    subprocess.run([*INSPECT, *re.findall(r"remove: inspect (.*)", told)[0].split()], check=True)
    assert not enters(first) and enters(second)
    anyio.run(SandboxRunEnvironment.cli_cleanup, None)
    assert processes(tmp_path) == ""
