"""The unmodified `openai` client, and what its tests have in common."""

import contextlib
from pathlib import Path

import openai
import pytest

from tests.harness.server import serve

MODEL = "model-under-test"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
TEMPLATES = Path(__file__).parent.parent / "reply" / "templates"
IGNORED = "X-Plimsoll-Ignored-Fields"
NOTICE = "X-Plimsoll-Notice"


@contextlib.contextmanager
def serve_with_client(bin_dir, model, *flags):
    """A server on the CPU, with its `client`."""
    with serve(bin_dir, model, "--device", "cpu", "--served-model-name", MODEL, *flags) as server:
        direct = openai.DefaultHttpxClient(trust_env=False)
        server.client = openai.OpenAI(
            base_url=f"{server.url}/v1", api_key="unused", max_retries=0, http_client=direct
        )
        with server.client:
            yield server


def chat(client, messages=QUESTION, extra=None, **fields):
    fields = {"temperature": 0, "max_tokens": 4} | fields
    create = client.chat.completions.create
    return create(model=MODEL, messages=messages, extra_body=extra, **fields)


def chat_headers(client, extra):
    return chat(client.with_raw_response, extra=extra, max_tokens=1).headers


def refusal(client, extra):
    """The error of a chat that must get a 400."""
    with pytest.raises(openai.BadRequestError) as caught:
        chat(client, extra=extra)
    return caught.value


def rendered(server, messages=QUESTION, **fields):
    """The text of a chat's prompt."""
    tokens = server.request("/tokenize", {"messages": messages} | fields)["tokens"]
    return server.request("/detokenize", {"tokens": tokens})["prompt"]


def tool(name, strict=None, **properties):
    parameters = {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
    function = {"name": name, "description": f"Does {name}.", "parameters": parameters}
    return {"type": "function", "function": function | ({"strict": True} if strict else {})}
