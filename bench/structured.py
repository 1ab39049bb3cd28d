#!/usr/bin/env python3
"""Compare output tokens a second with and without a JSON schema, and print a Markdown table.

    PYTHONPATH=build/python bench/structured.py MODEL [--device cuda] [--batch 1 32] [--tokens 128]

The schema cannot be completed in so few tokens, so both sides write as many. The runs alternate.
"""

import argparse
import statistics
import time
from typing import Any

from plimsoll import LLM, SamplingParams
from plimsoll.sampling_params import StructuredOutputsParams

PROMPT = "A list of people, as JSON:"


def people(name: dict[str, Any]) -> StructuredOutputsParams:
    properties = {"name": name, "age": {"type": "integer"}, "is_member": {"type": "boolean"}}
    person = {"type": "object", "properties": properties, "required": list(properties)}
    return StructuredOutputsParams(json={"type": "array", "items": person, "minItems": 100})


FORMATS = {
    "No format": None,
    "Schema": people({"type": "string"}),
    "Schema with `maxLength`": people({"type": "string", "maxLength": 40}),
}


def tokens_per_second(
    llm: LLM, outputs: StructuredOutputsParams | None, batch: int, tokens: int
) -> float:
    params = [
        SamplingParams(structured_outputs=outputs, max_tokens=tokens, ignore_eos=True, seed=seed)
        for seed in range(batch)
    ]
    start = time.perf_counter()
    results = llm.generate([PROMPT] * batch, params, use_tqdm=False)
    seconds = time.perf_counter() - start
    return sum(len(result.outputs[0].token_ids) for result in results) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    with LLM(args.model, device=args.device, max_model_len=args.tokens + 64) as llm:
        for name, outputs in FORMATS.items():
            print(
                f"{name}: the first token takes {1 / tokens_per_second(llm, outputs, 1, 1):.2f} s"
            )
        print(f"\n| Batch | {' | '.join(FORMATS)} |\n|---|{'---|' * len(FORMATS)}")
        for batch in args.batch:
            tokens_per_second(llm, None, batch, 4)  # records graphs and maps memory
            rounds = [
                [tokens_per_second(llm, each, batch, args.tokens) for each in FORMATS.values()]
                for _ in range(args.rounds)
            ]
            rates = [statistics.median(column) for column in zip(*rounds, strict=True)]
            cells = [f"{rate:,.0f} ({rate / rates[0]:.0%})" for rate in rates]
            print(f"| {batch} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
