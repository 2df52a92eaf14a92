import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from inspect_ai.model import ChatMessage, ChatMessageTool, Model, ModelOutput, ModelUsage, get_model
from inspect_ai.util import SandboxEnvironment

from inspect_sandbox_run import SandboxRunEnvironment

Call = tuple[str, dict[str, object]]


def policy_file(policy: dict[str, object]) -> str:
    Path("policy.json").write_text(json.dumps(policy))
    return "policy.json"


@asynccontextmanager
async def started(policy: dict[str, object] | str | None = None) -> AsyncIterator[SandboxEnvironment]:
    config = policy_file(policy) if isinstance(policy, dict) else policy
    environments = await SandboxRunEnvironment.sample_init("test", config, {})
    try:
        yield environments["default"]
    finally:
        await SandboxRunEnvironment.sample_cleanup("test", config, environments, False)


async def sh(box: SandboxEnvironment, script: str) -> str:
    result = await box.exec(["sh", "-ec", script])
    assert result.success, result.stderr
    return result.stdout


def scripted(*calls: Call) -> Model:
    """Makes these tool calls in each sample, and then repeats what the last one gave."""

    def reply(messages: list[ChatMessage], *_: object) -> ModelOutput:
        results = [message for message in messages if isinstance(message, ChatMessageTool)]
        if len(results) < len(calls):
            output = ModelOutput.for_tool_call("mockllm", *calls[len(results)])
        else:
            output = ModelOutput.from_content("mockllm", results[-1].text)
        # Counting them would download a tokenizer.
        output.usage = ModelUsage()
        return output

    return get_model("mockllm/model", custom_outputs=reply, memoize=False)
