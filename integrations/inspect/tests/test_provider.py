"""What Inspect's own checks leave out."""

import logging
import os
import socket
import subprocess
from pathlib import Path

import anyio
import pytest
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    override_sandbox_output_limit,
)

from support import policy_file, sh, started


def until(condition: str) -> str:
    return f"timeout 60 sh -c 'until {condition}; do sleep 0.05; done'"


async def test_a_link_leads_to_no_file_of_the_host(box: SandboxEnvironment, tmp_path: Path) -> None:
    secret = tmp_path / "start/secret"
    secret.write_text("made-up")
    await sh(box, f"ln -s {secret} link")
    (on_host,) = tmp_path.glob("home/.local/state/inspect-sandbox-run/*/state/copies/*/tree/link")
    assert on_host.read_text() == "made-up"
    with pytest.raises((FileNotFoundError, PermissionError)):
        await box.read_file("link")
    with pytest.raises((FileNotFoundError, PermissionError)):
        await box.write_file("link", "forged")
    assert secret.read_text() == "made-up"


async def test_no_grant_shows_another_samples_files(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    async with started({"filesystem": {"allowRead": [str(tmp_path)]}}) as box, started() as peer:
        await peer.write_file("solution", "theirs")
        (file,) = tmp_path.glob("state/**/solution")
        bare = subprocess.run(["sandbox-run", f"--allow-read={tmp_path}", "--", "cat", file], capture_output=True)
        assert bare.stdout == b"theirs"
        assert not (await box.exec(["cat", str(file)])).success


async def test_odd_names_and_line_ends_stay_as_they_are(box: SandboxEnvironment) -> None:
    for name in ["-", "--help", "a: Permission denied", "$(x) *'\"\n/é\n"]:
        with pytest.raises(FileNotFoundError):
            await box.read_file(name)
        await box.write_file(name, f"{name}\r\n")
        assert await box.read_file(name) == f"{name}\r\n"
        assert (await box.exec(["test", "-f", name])).success


async def test_files_that_cannot_be_read_or_written_say_why(box: SandboxEnvironment) -> None:
    await sh(box, r"mkfifo fifo; printf '\303(' > bytes")
    for name, error in [
        ("fifo", PermissionError),
        ("/dev/zero", OutputLimitExceededError),
        ("bytes", UnicodeDecodeError),
        ("bytes/below", NotADirectoryError),
    ]:
        with override_sandbox_output_limit(100), pytest.raises(error):
            await box.read_file(name)
    for name in ["fifo", "/usr/new", "/usr/new/below"]:
        with pytest.raises(PermissionError, match=name):
            await box.write_file(name, "text")


async def test_too_much_output_is_an_error_that_holds_its_end(box: SandboxEnvironment) -> None:
    with override_sandbox_output_limit(7):
        assert await sh(box, "echo 100000") == "100000\n"
        with pytest.raises(OutputLimitExceededError) as caught:
            await sh(box, "seq 100000")
    assert caught.value.truncated_output == "100000\n"


async def test_a_background_job_holds_nothing_up_and_can_go_on_writing(box: SandboxEnvironment) -> None:
    assert await sh(box, f"({until('[ -e go ]')}; seq 100000; touch done) & echo started") == "started\n"
    await sh(box, f"touch go; {until('[ -e done ]')}")


async def test_a_timeout_or_a_cancellation_ends_a_command_that_ignores_term(box: SandboxEnvironment) -> None:
    command = ["sh", "-c", "trap '' TERM; sleep 600 & echo $! > pid; wait"]
    async with anyio.create_task_group() as group:
        group.start_soon(box.exec, command)
        await sh(box, until("[ -s pid ]"))
        group.cancel_scope.cancel()
    await sh(box, until("! kill -0 $(cat pid)"))
    with pytest.raises(SandboxTimeoutError) as caught:
        await box.exec(command, timeout=1)
    assert caught.value.reason == "command"
    await sh(box, until("! pgrep -x sleep"))


async def test_a_commands_own_failure_is_told_from_the_sandboxs(box: SandboxEnvironment) -> None:
    assert (await box.exec(["no-such-command"])).returncode == 127
    assert "cannot enter" in (await box.exec(["true"], cwd="nowhere")).stderr
    assert (await box.exec(["sh", "-c", "echo 'sandbox-run: cannot run as x' >&2; exit 125"])).returncode == 125
    with pytest.raises(SandboxUnavailableError):
        await sh(box, "kill -KILL $PPID; sleep 600")
    with pytest.raises(SandboxUnavailableError):
        await box.read_file("file")


async def test_a_sandbox_that_a_limit_has_ended_says_so() -> None:
    async with started({"limits": {"memory": "64M"}}) as box:
        with pytest.raises(SandboxUnavailableError, match="memory"):
            await box.exec(["python3", "-c", "import time; held = b'x' * (128 << 20); time.sleep(120)"])


async def test_only_the_callers_own_user_is_there(box: SandboxEnvironment) -> None:
    assert (await box.exec(["id", "-u"], user=str(os.getuid()))).stdout == f"{os.getuid()}\n"
    with pytest.raises(SandboxUserUnsupportedError):
        await box.exec(["true"], user="nobody")
    with pytest.raises(SandboxUserUnsupportedError):
        await box.write_file("file", "", user="nobody")


async def test_what_the_model_leaves_stays_until_the_cleanup(box: SandboxEnvironment) -> None:
    await sh(box, "git init -q; echo x | tee .envrc > .git/hooks/pre-commit; mkdir -p a/b; chmod 0 a/b a")
    await anyio.sleep(0.5)
    assert await sh(box, "cat .envrc .git/hooks/pre-commit") == "x\nx\n"


async def test_there_is_no_network_and_no_variable_of_the_callers(home: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("MODEL_KEY", "made-up")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        probe = f"printenv MODEL_KEY || :; if bash -c ': > /dev/tcp/127.0.0.1/{port}'; then echo connected; fi"
        policy: dict[str, object] = {"network": {"mode": "host"}, "env": {"pass": ["MODEL_KEY"]}}
        async with started(policy) as box:
            assert await sh(box, probe) == "made-up\nconnected\n"
        (home / ".config/sandbox-run").mkdir(parents=True)
        Path("policy.json").rename(home / ".config/sandbox-run/policy.json")
        async with started() as box:
            assert await sh(box, probe) == ""


async def test_the_connection_enters_the_sandbox_while_it_runs() -> None:
    async with started({"network": {"publish": ["0:8000"]}}) as box:
        await box.write_file("file", "inside")
        connection = await box.connection()
        entered = subprocess.run(connection.command, shell=True, input=b"cat file", capture_output=True)
        assert entered.stdout == b"inside"
        (port,) = connection.ports or []
        assert port.container_port == 8000
        socket.create_connection((port.mappings[0].host_ip, port.mappings[0].host_port)).close()
    with pytest.raises(ConnectionError):
        await box.connection()


async def test_a_bad_policy_or_a_missing_program_is_named(monkeypatch: pytest.MonkeyPatch) -> None:
    with pytest.raises(RuntimeError, match="did you mean `denyRead`"):
        async with started({"filesystem": {"denyRaed": []}}):
            pass
    with pytest.raises(RuntimeError, match="the task's hidden directory"):
        async with started({"workspace": {"path": "${TASK_DIR}"}}):
            pass
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(RuntimeError, match="not on PATH"):
        async with started():
            pass


@pytest.mark.parametrize("start", ["/", "/tmp", "~", "[a] ${b} *"])
async def test_an_eval_can_start_anywhere(start: str, image: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    on_image = os.path.abspath(policy_file({"filesystem": {"rootfs": str(image)}}))
    directory = Path(start).expanduser().absolute()
    directory.mkdir(exist_ok=True)
    monkeypatch.chdir(directory)
    for config in (None, on_image):
        async with started(config) as box:
            assert await sh(box, "echo a > ~/a; echo b > /tmp/b; echo c > c; cat ~/a /tmp/b c") == "a\nb\nc\n"
            workspace = Path((await sh(box, "pwd")).strip())
            assert workspace.exists()
        assert not workspace.parent.exists()


async def test_files_that_cannot_be_collected_get_a_warning(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    logged: list[tuple[int, str]] = []
    monkeypatch.setattr("inspect_sandbox_run.runs.logger.log", lambda *record: logged.append(record))
    collect = [{"source": "results", "destination": str(tmp_path / "out"), "maxFiles": 1}]
    async with started({"home": {"collect": collect}}) as box:
        await sh(box, "mkdir ~/results; touch ~/results/a ~/results/b")
    assert [level for level, text in logged if "collect" in text] == [logging.WARNING]
