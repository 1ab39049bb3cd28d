import importlib
import math
import weakref

import pytest
from plimsoll import LLM, EngineArgs, LLMEngine, PlimsollWarning, PoolingParams, SamplingParams
from plimsoll.errors import UnsupportedError
from plimsoll.sampling_params import GuidedDecodingParams


@pytest.mark.parametrize(
    "path",
    [
        "sampling_params.RequestOutputKind",
        "sampling_params.StructuredOutputsParams",
        "outputs.RequestOutput",
        "logprobs.Logprob",
        "inputs.TokensPrompt",
        "engine.arg_utils.AsyncEngineArgs",
        "engine.async_llm_engine.AsyncLLMEngine",
        "v1.engine.async_llm.AsyncLLM",
        "lora.request.LoRARequest",
    ],
)
def test_vllms_import_paths(path):
    module, _, name = path.rpartition(".")
    assert isinstance(getattr(importlib.import_module(f"plimsoll.{module}"), name), type)


def test_sampling_defaults_and_normal_forms():
    params = SamplingParams()
    assert (params.n, params.temperature, params.max_tokens, params.stop) == (1, 1, 16, [])
    greedy = SamplingParams(temperature=0, top_p=0.5, top_k=3, seed=-1, stop="x", bad_words=[])
    assert (greedy.top_p, greedy.top_k, greedy.seed, greedy.stop) == (1, 0, None, ["x"])
    with pytest.warns(PlimsollWarning, match="raised"):
        assert SamplingParams(temperature=1e-4).temperature == 0.01


@pytest.mark.parametrize(
    "values",
    [
        {"n": 0},
        {"n": 2, "temperature": 0},
        {"temperature": -1},
        {"temperature": math.nan},
        {"top_p": 0},
        {"top_k": 1.5},
        {"min_p": 2},
        {"presence_penalty": 3},
        {"repetition_penalty": 0},
        {"max_tokens": 0},
        {"max_tokens": 2**40},
        {"min_tokens": 17},
        {"stop": [""]},
        {"stop": "x", "detokenize": False},
        {"logprobs": 21},
        {"bad_words": "x"},
        {"bad_words": [""]},
        {"allowed_token_ids": []},
        {"thinking_token_budget": -2},
        {"structured_outputs": object()},
        {"best_of": 3},
    ],
    ids=lambda values: "-".join(values),
)
def test_a_bad_sampling_value_is_named(values):
    with pytest.raises(ValueError, match=f"^{next(iter(values))} "):
        SamplingParams(**values)


def test_from_optional_reads_none_as_the_default():
    given = SamplingParams.from_optional(temperature=None, top_k=5, max_tokens=None)
    assert (given.temperature, given.top_k, given.max_tokens) == (1.0, 5, None)
    assert GuidedDecodingParams.from_optional(regex=None) is None
    assert GuidedDecodingParams.from_optional(regex="a+").regex == "a+"


def test_assignments_are_checked_too(llm):
    params = SamplingParams()
    with pytest.raises(TypeError, match="did you mean 'max_tokens'"):
        params.max_new_tokens = 5
    params.top_p = 7
    with pytest.raises(ValueError, match="top_p is 7"):
        llm.generate("a", params)


def test_an_unknown_keyword_gets_a_suggestion():
    with pytest.raises(TypeError, match="did you mean 'max_model_len'"):
        EngineArgs("a/b", max_model_length=5)


@pytest.mark.parametrize(
    "setting",
    [
        {"quantization_config": {"bits": 4}},
        {"nnodes": 2},
        {"enable_lora": True},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_what_would_change_results_is_refused(setting):
    with pytest.raises(UnsupportedError, match=next(iter(setting))):
        EngineArgs("a/b", **setting)


@pytest.mark.parametrize(
    "setting",
    [
        {"dtype": "int3"},
        {"device": "tpu"},
        {"memory_limit": 8},
        {"max_num_seqs": 0},
        {"threads": "x"},
        {"quantization": "awq"},
        {"cpu_offload_gb": -1},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_a_bad_setting_is_named(tiny_model, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        LLM(tiny_model, **setting)


def test_settings_are_honoured_or_warned_of(tiny_model):
    import torch

    quiet = {"trust_remote_code": True, "tensor_parallel_size": 1, "tokenizer": tiny_model}
    honoured = {"device": torch.device("cpu"), "max_model_len": "1K", "max_num_seqs": 3}
    with pytest.warns(PlimsollWarning) as warnings:
        llm = LLM(tiny_model, dtype=torch.float16, swap_space=4, **quiet, **honoured)
    assert [str(one.message).split()[0] for one in warnings] == ["swap_space", "dtype"]
    assert (llm.get_plan()["max_model_len"], llm.get_plan()["max_num_seqs"]) == (1024, 3)


def test_the_models_defaults_apply_without_parameters(tiny_model, tmp_path):
    for file in tiny_model.iterdir():
        if file.name != "generation_config.json":
            (tmp_path / file.name).symlink_to(file)
    (tmp_path / "generation_config.json").write_text('{"temperature": 0.7, "top_k": 1}')
    llm = LLM(tmp_path, device="cpu")
    assert llm.get_default_sampling_params() == SamplingParams(temperature=0.7, top_k=1)
    assert (
        llm.generate("a")[0].outputs == llm.generate("a", SamplingParams(temperature=0))[0].outputs
    )


def test_vllms_clean_up_lines(tiny_model):
    from plimsoll.distributed import parallel_state

    llm = LLM(tiny_model, device="cpu")
    llm.reset_mm_cache()
    assert llm.reset_prefix_cache(reset_running_requests=True)
    parallel_state.destroy_model_parallel()
    parallel_state.destroy_distributed_environment()
    with pytest.raises(AttributeError, match=r"delete it: llm\.close") as reading:
        del llm.llm_engine.model_executor
    with pytest.raises(AttributeError, match=r"delete it: llm\.close") as deleting:
        del llm.llm_engine
    reference = weakref.ref(llm)
    del llm
    assert reference() is None, (reading, deleting)


def test_what_is_absent_says_what_to_use(llm):
    with pytest.raises(UnsupportedError, match=r"get_metrics.*get_memory"):
        llm.get_metrics()
    with pytest.raises(UnsupportedError, match=r"LLMEngine.*AsyncLLM"):
        LLMEngine.from_engine_args(EngineArgs("a/b"))
    with pytest.raises(UnsupportedError, match=r"PoolingParams.*prompt_logprobs"):
        PoolingParams()


def test_request_ids_differ():
    from plimsoll.utils import random_uuid

    assert len({random_uuid() for _ in range(10)}) == 10


@pytest.mark.filterwarnings("error")
def test_values_beyond_a_bound_are_warned_of():
    EngineArgs("a/b", max_logprobs=20)
    with pytest.warns(PlimsollWarning, match="max_logprobs"):
        EngineArgs("a/b", max_logprobs=21)
    with pytest.warns(PlimsollWarning, match="clamped"):
        params = SamplingParams(logit_bias={1: -math.inf, 2: 101, 3: 5})
    assert params.logit_bias == {1: -100, 2: 100, 3: 5}
    with pytest.raises(ValueError, match="logit_bias"):
        SamplingParams(logit_bias={1: math.nan})
