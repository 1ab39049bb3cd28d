"""Fitting, as a Python program sees it."""

import pytest
from plimsoll import LLM, AsyncEngineArgs, AsyncLLM, PlimsollWarning, SamplingParams
from plimsoll.errors import DoesNotFitError

from tests.harness.devices import CPU
from tests.harness.fitting import least_bytes
from tests.harness.server import MIB


@pytest.fixture
def too_tight(bin_dir, real_model):
    flags = ("--max-model-len", 256, "--threads", 2, "-q", "none", "--kv-cache-dtype", "bfloat16")
    limit_bytes = least_bytes(bin_dir, real_model, CPU, *flags) - 32 * MIB
    return {"device": "cpu", "max_model_len": 256, "threads": 2, "memory_limit": limit_bytes}


def test_a_step_that_loses_quality_is_a_warning(real_model, too_tight):
    wanted = '8 bits .* quantization="none" forbids this'
    with pytest.warns(PlimsollWarning, match=wanted) as caught, LLM(real_model, **too_tight) as llm:
        assert llm.get_plan()["quantization"] == "int8"
    assert [one.filename for one in caught] == [__file__]
    with pytest.warns(PlimsollWarning, match=wanted):
        AsyncLLM.from_engine_args(AsyncEngineArgs(real_model, **too_tight)).shutdown()


def test_fitting_can_be_forbidden(real_model, too_tight):
    with pytest.raises(DoesNotFitError, match='fit="auto" would make it fit, with 8-bit weights'):
        LLM(real_model, fit="off", **too_tight)
    with pytest.raises(DoesNotFitError, match="does not fit"):
        LLM(real_model, quantization="none", **too_tight)


@pytest.mark.filterwarnings("error")
def test_what_was_asked_for_is_no_warning(tiny_model):
    settings = {"quantization": "int4", "kv_cache_dtype": "fp8", "cpu_offload_gb": 0}
    with LLM(tiny_model, device="cpu", max_model_len=256, **settings) as llm:
        plan = llm.get_plan()
        assert (plan["quantization"], plan["kv_cache_dtype"]) == ("int4", "fp8_e4m3")
        (output,) = llm.generate("a", SamplingParams(max_tokens=3, ignore_eos=True))
    assert len(output.outputs[0].token_ids) == 3


def test_fp8_activations_are_a_keyword(tiny_model):
    with LLM(tiny_model, device="cpu", max_model_len=256, activation_dtype="fp8") as llm:
        plan = llm.get_plan()
    assert any("gains no speed" in warning for warning in plan["warnings"])
    assert (plan["quantization"], plan["activation_dtype"]) == ("fp8", "fp8")


@pytest.mark.parametrize(
    "setting",
    [{"quantization": "mxfp4"}, {"kv_cache_dtype": "fp8_e5m2"}, {"activation_dtype": "int8"}],
)
def test_an_unsupported_format_is_refused_by_name(setting):
    with pytest.raises(ValueError, match=f"'{next(iter(setting.values()))}' is not supported"):
        LLM("/no/such/folder", device="cpu", **setting)
