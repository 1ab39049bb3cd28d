import asyncio

import pytest
from plimsoll import AsyncEngineArgs, AsyncLLM, AsyncLLMEngine, SamplingParams
from plimsoll.errors import ClosedError
from plimsoll.sampling_params import RequestOutputKind

ENDLESS = SamplingParams(max_tokens=30000, ignore_eos=True)


def greedy(kind=RequestOutputKind.CUMULATIVE, max_tokens=200):
    return SamplingParams(
        temperature=0, max_tokens=max_tokens, ignore_eos=True, logprobs=0, output_kind=kind
    )


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 60))


async def gather(stream):
    return [output async for output in stream]


@pytest.fixture(scope="module")
def engine(tiny_checkpoint):
    model = tiny_checkpoint("Qwen3-0.6B", overrides={"max_position_embeddings": 32768})
    arguments = AsyncEngineArgs(model=model, device="cpu", max_num_queued_reqs=4)
    with AsyncLLMEngine.from_engine_args(arguments) as engine:
        yield engine


def test_the_kinds_of_output_agree(engine):
    cumulative, deltas, [final] = (
        run(gather(engine.generate("Hello", greedy(kind), "1"))) for kind in RequestOutputKind
    )
    [whole] = final.outputs
    assert len(whole.token_ids) == len(whole.logprobs) == 200
    assert cumulative[-1].outputs == [whole]
    lengths = [len(output.outputs[0].token_ids) for output in cumulative]
    assert len(lengths) > 1
    assert lengths == sorted(set(lengths))
    assert [output.finished for output in deltas] == [False] * (len(deltas) - 1) + [True]
    pieces = [output.outputs[0] for output in deltas]
    assert "".join(piece.text for piece in pieces) == whole.text
    assert [token for piece in pieces for token in piece.token_ids] == whole.token_ids
    assert pieces[-1].cumulative_logprob == whole.cumulative_logprob


def test_more_requests_than_the_queue_holds(engine):
    async def main():
        streams = [engine.generate([n], greedy(max_tokens=2), str(n)) for n in range(200)]
        streams.append(engine.generate("long " * 1700, greedy(max_tokens=2), "long"))
        return [outputs[-1] for outputs in await asyncio.gather(*map(gather, streams))]

    outputs = run(main())
    assert [output.request_id for output in outputs] == [*map(str, range(200)), "long"]
    assert {len(output.outputs[0].token_ids) for output in outputs} == {2}


@pytest.mark.parametrize("way", ["abort", "cancel", "close", "pause"])
def test_a_request_can_be_ended(engine, way):
    async def main():
        stream = engine.generate("Hello", ENDLESS, "1")
        await anext(stream)
        with pytest.raises(ValueError, match="in use"):
            await anext(engine.generate("Hello", ENDLESS, "1"))
        if way == "close":
            await stream.aclose()
        elif way == "cancel":
            task = asyncio.create_task(gather(stream))
            await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
        else:
            await (engine.abort("1") if way == "abort" else engine.pause_generation())
            [last] = await gather(stream)
            assert (last.finished, last.outputs[0].finish_reason) == (True, "abort")
            await engine.resume_generation()
        while engine.get_memory()["engine"]["running_sequences"]:
            await asyncio.sleep(0.001)

    before = engine.get_memory()["engine"]["generated_tokens"]
    run(main())
    assert engine.get_memory()["engine"]["generated_tokens"] - before < ENDLESS.max_tokens / 2


def test_a_request_waits_out_a_pause_and_sleep_keeps_answers(engine):
    async def main():
        await engine.pause_generation()
        task = asyncio.create_task(gather(engine.generate("Hello", greedy(max_tokens=3), "1")))
        assert not (await asyncio.wait([task], timeout=0.1))[0]
        await engine.resume_generation()
        before = await task
        await engine.sleep()
        assert await engine.is_sleeping()
        await engine.wake_up()
        await engine.check_health()
        assert await engine.reset_prefix_cache()
        after = await gather(engine.generate("Hello", greedy(max_tokens=3), "1"))
        assert after[-1] == before[-1]

    run(main())


def test_shutdown_ends_streams(tiny_model):
    async def main():
        async with AsyncLLM(tiny_model, device="cpu") as engine:
            stream = engine.generate("Hello", ENDLESS, "1")
            await anext(stream)
            assert engine.is_running
        assert engine.errored
        with pytest.raises(ClosedError):
            await gather(stream)
        with pytest.raises(ClosedError):
            await engine.check_health()
        engine.shutdown()

    run(main())


@pytest.mark.parametrize("mode", ["keep", "wait"])
def test_requests_in_line_outlast_sleep(engine, mode):
    async def main():
        streams = [engine.generate([n], greedy(max_tokens=8), str(n)) for n in range(30)]
        everything = asyncio.gather(*map(gather, streams))
        await asyncio.sleep(0)
        await engine.sleep(1, mode)
        try:
            await asyncio.wait([everything], timeout=0.2 if mode == "keep" else 30)
            assert everything.done() == (mode == "wait")
        finally:
            await engine.wake_up()
        return [len(outputs[-1].outputs[0].token_ids) for outputs in await everything]

    assert run(main()) == [8] * 30


def test_a_request_in_line_can_be_aborted(engine):
    async def main():
        await engine.pause_generation()
        streams = [engine.generate([n], greedy(max_tokens=2), str(n)) for n in range(8)]
        tasks = [asyncio.create_task(gather(stream)) for stream in streams]
        await asyncio.sleep(0)
        try:
            for index in (6, 4):  # behind another, and first in line
                await engine.abort(str(index))
                await asyncio.wait_for(tasks[index], 10)
        finally:
            await engine.resume_generation()
        return [outputs[-1].outputs[0].finish_reason for outputs in await asyncio.gather(*tasks)]

    assert run(main()) == ["length"] * 4 + ["abort", "length"] * 2


def test_an_id_is_free_after_break(engine):
    async def main():
        for _ in range(3):
            async for _output in engine.generate("Hello", ENDLESS, "1"):
                break
        stream = engine.generate("Hello", ENDLESS, "1")
        await anext(stream)
        await engine.abort("1")
        assert (await gather(stream))[-1].outputs[0].finish_reason == "abort"

    run(main())


def test_vllms_other_keywords(tiny_model):
    async def main():
        engine = AsyncLLM(tiny_model, device="cpu")

        async def cached_tokens():
            outputs = await gather(engine.generate([5] * 64, greedy(max_tokens=50), "1"))
            assert outputs[-1].outputs[0].finish_reason == "length"
            return outputs[-1].num_cached_tokens

        for clear_cache in (False, True):
            running = asyncio.create_task(cached_tokens())
            await asyncio.sleep(0)
            await engine.pause_generation(wait_for_inflight_requests=True, clear_cache=clear_cache)
            await running
            assert await engine.is_paused()
            await engine.resume_generation()
            assert not await engine.is_paused()
            assert (await cached_tokens() == 0) == clear_cache
        await engine.reset_mm_cache()
        assert await engine.reset_prefix_cache(reset_running_requests=True)
        engine.shutdown(timeout=5)
        assert engine.errored

    run(main())


def test_chat_answers_as_llms_does(llm, tiny_model):
    messages = [{"role": "user", "content": "Hello"}]
    params = SamplingParams(temperature=0, max_tokens=4)
    options = {"add_generation_prompt": False, "continue_final_message": True}

    async def main():
        async with AsyncLLM(tiny_model, device="cpu", max_model_len=512) as engine:
            return [output async for output in engine.chat(messages, params, "a", **options)][-1]

    output, (expected,) = asyncio.run(main()), llm.chat(messages, params, **options)
    assert (output.prompt, output.outputs) == (expected.prompt, expected.outputs)
