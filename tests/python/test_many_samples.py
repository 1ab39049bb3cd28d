"""Far more samples than can run at once are queued, preempted, recomputed and all returned."""

import pytest
from plimsoll import LLM, SamplingParams

from tests.harness.load import NEVER_SAID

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
