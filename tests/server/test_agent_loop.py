"""Pydantic AI, unmodified, runs its tool-calling loop against a real model."""

import asyncio
from typing import Literal

import openai
import pydantic
import pydantic_ai
import pytest
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.server.clients import IGNORED, MODEL, serve_with_client


class Forecast(pydantic.BaseModel):
    sky: Literal["sunny", "foggy"]


@pytest.fixture(scope="module")
def server(bin_dir, real_model):
    with serve_with_client(bin_dir, real_model, "--max-model-len", 1024) as running:
        yield running


async def run_agent(url, is_streamed):
    """Returns the cities that the tool was called for, and the agent's result."""
    cities = []

    def weather(city: Literal["Paris", "Oslo"]) -> str:
        """Tells the weather in a city."""
        cities.append(city)
        return f"The sky in {city} is foggy."

    # So small a model cannot plan, so each turn offers it the one tool that is due.
    def offer_what_is_due(_context, tool):
        return None if cities else tool

    def offer_the_result(_context, tools):
        return tools if cities else []

    direct = openai.DefaultAsyncHttpxClient(trust_env=False)
    async with openai.AsyncOpenAI(
        base_url=f"{url}/v1", api_key="unused", max_retries=0, http_client=direct
    ) as client:
        agent = pydantic_ai.Agent(
            OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client)),
            tools=[pydantic_ai.Tool(weather, prepare=offer_what_is_due)],
            output_type=Forecast,
            capabilities=[pydantic_ai.capabilities.PrepareOutputTools(offer_the_result)],
            model_settings={"temperature": 0, "max_tokens": 60, "parallel_tool_calls": False},
            retries=0,
        )
        question = "What is the weather in Paris?"
        if not is_streamed:
            return cities, (await agent.run(question)).output
        async with agent.run_stream(question) as result:
            return cities, await result.get_output()


@pytest.mark.parametrize("is_streamed", [False, True])
def test_an_agent_calls_a_tool_and_reports_its_result(server, is_streamed):
    cities, forecast = asyncio.run(run_agent(server.url, is_streamed))
    assert (cities, forecast) == (["Paris"], Forecast(sky="foggy"))
    assert IGNORED not in server.log
