"""A function written for vLLM, with only its import changed, called 20 times.

After each line that it prints, it waits for the test to measure it.
"""

import gc
import sys

import torch
from plimsoll import LLM, SamplingParams


def run_vllm_eval(model_name, sampling_params, path_2_eval_dataset):
    llm = LLM(model=model_name, dtype=torch.float16, trust_remote_code=True)
    result = llm.generate([path_2_eval_dataset], sampling_params)  # noqa: F841
    del llm
    gc.collect()
    torch.cuda.empty_cache()


def pause(label):
    print(label)
    input()


def use_pytorch(matrix):
    assert (matrix @ matrix).double().mean().item() == len(matrix)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


model, neighbour = sys.argv[1:]
held = torch.ones(4096, 4096, device="cuda") if neighbour == "beside-pytorch" else None
if held is not None:
    use_pytorch(held)
    use_pytorch(held)
pause("before")
for _ in range(20):
    run_vllm_eval(model, SamplingParams(temperature=0), "The capital of France is")
    pause("returned")
    if held is not None:
        use_pytorch(held)
