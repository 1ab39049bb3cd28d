"""Far more work than can run at once is all returned, in bounded memory."""

import json

import pytest
from plimsoll import LLM, SamplingParams

from tests.harness.load import NEVER_SAID
from tests.harness.server import MIB

# As small as a model can be, for the sake of six million tokens.
SPECK = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "vocab_size": 384,
}


@pytest.mark.parametrize("count", [3, pytest.param(200, marks=pytest.mark.slow)])
def test_prompts_with_50_samples_of_600_tokens(tiny_checkpoint, count):
    model = tiny_checkpoint("SmolLM2-135M-Instruct", layers=1, overrides=SPECK)
    prompts = [{"prompt_token_ids": [token] * 20} for token in range(count)]
    params = SamplingParams(n=50, max_tokens=600, ignore_eos=True, stop=NEVER_SAID, seed=1)
    with LLM(model, device="cpu", max_model_len=640, kv_cache_memory_bytes="16MiB") as llm:
        outputs = llm.generate(prompts, params, use_tqdm=False)
        memory = llm.get_memory()
    assert [output.prompt_token_ids[0] for output in outputs] == [*range(count)]
    for output in outputs:
        assert [choice.index for choice in output.outputs] == [*range(50)]
        assert {len(choice.token_ids) for choice in output.outputs} == {600}
        assert len({choice.text for choice in output.outputs}) == 50
    assert memory["engine"]["preemptions"] > 0


# The loop of docs/python.md. The first five parts fill the KV cache with prefixes.
FILE_IN_PARTS = """
    import itertools, json, sys
    from plimsoll import LLM, SamplingParams

    model, prompts_path, answers_path = sys.argv[1:]
    with (
        LLM(model, device="cpu", max_model_len=2048, kv_cache_memory_bytes="16MiB") as llm,
        open(prompts_path) as prompts,
        open(answers_path, "w") as answers,
    ):
        while part := list(itertools.islice(prompts, 1000)):
            for output in llm.generate(part, SamplingParams(max_tokens=1), use_tqdm=False):
                print(json.dumps([output.prompt[-8:], len(output.prompt_token_ids)]), file=answers)
            print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.parametrize("count", [9000, pytest.param(200_000, marks=pytest.mark.slow)])
def test_a_file_of_long_prompts_goes_through_in_flat_memory(
    tiny_checkpoint, start_python, tmp_path, count
):
    model = tiny_checkpoint("SmolLM2-135M-Instruct", layers=1, overrides=SPECK)
    prompts, answers = tmp_path / "prompts.txt", tmp_path / "answers.jsonl"
    endings = [f"{number:07}\n" for number in range(count)]
    with prompts.open("w") as file:
        file.writelines("Quiz: jump, vex. " * 100 + ending for ending in endings)
    process = start_python(FILE_IN_PARTS, model, prompts, answers)
    peaks = [1024 * int(line) for line in process.stdout]
    assert process.wait() == 0
    written = [json.loads(line) for line in answers.read_text().splitlines()]
    assert [ending for ending, _ in written] == endings
    assert min(tokens for _, tokens in written) > 1000
    print(f"{peaks[4] / MIB:.1f} MiB after five parts, and {peaks[-1] / MIB:.1f} at the end")
    # One part's prompts are over 8 MiB as Python's lists.
    assert peaks[-1] - peaks[4] < 8 * MIB
