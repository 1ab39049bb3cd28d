"""Times llama.cpp on the CPU, with a Llama checkpoint's weights, for bench/speed.py.

It needs the library built for this processor, with its vector code on:

    CMAKE_ARGS=-DGGML_NATIVE=ON pip install --no-binary llama-cpp-python llama-cpp-python gguf

Its settings are its defaults, but for the threads and the size of the context.
"""

import argparse
import contextlib
import ctypes
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

# Prompts, tokens in each, and tokens out for each.
Workload = tuple[int, int, int]

# Q4_0 is its fastest at 4 bits, and Q4_K_M the one that is most used.
FILE_TYPES = {"none": "BF16", "int4": "Q4_0", "q4_k_m": "Q4_K_M"}
WARM_UP_OUTPUT_TOKENS = 2
CONTEXT_GRANULE = 256
ERROR_LOG_LEVEL = 4


def log_errors(level: int, text: bytes, _: int) -> None:
    if level == ERROR_LOG_LEVEL:
        sys.stderr.write(text.decode(errors="replace"))


# The library keeps only its address, so it has to outlive every call.
LOG_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(log_errors)


def library() -> Any:
    try:
        import gguf  # noqa: F401
        import llama_cpp
    except ImportError as error:
        raise RuntimeError(f"{error}: see bench/llama_cpp_peer.py for what to install") from error
    llama_cpp.llama_log_set(LOG_CALLBACK, None)
    llama_cpp.llama_backend_init()
    return llama_cpp


def describe(quantization: str) -> str:
    llama = library()
    features = llama.llama_print_system_info().decode()
    vector_code = [
        name for name in ("AVX512_BF16", "AVX512", "AVX2", "NEON") if f" {name} = 1" in features
    ]
    if not vector_code:
        raise RuntimeError(f"llama.cpp was built without its vector code: {features}")
    version = f"llama-cpp-python {llama.__version__}"
    return f"llama.cpp ({version}, {vector_code[0]}), {FILE_TYPES[quantization]}"


def write_gguf(folder: Path, path: Path) -> None:
    """The file is only fit to be timed: it has no tokenizer, and its RoPE is not the model's."""
    import gguf
    import safetensors
    import torch

    config = json.loads((folder / "config.json").read_text())
    if config.get("model_type") != "llama" or config.get("quantization_config"):
        raise RuntimeError(f"llama.cpp is timed on 16-bit llama models, and {folder} is not one")
    heads = config["num_attention_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads", heads))
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for file in sorted(folder.glob("*.safetensors")):
        with safetensors.safe_open(file, "pt") as stored:
            for key in stored.keys():  # noqa: SIM118
                name = str(names.get_name(key, try_suffixes=(".weight", ".bias")))
                values = stored.get_tensor(key)
                if values.ndim == 1:
                    writer.add_tensor(name, values.float().numpy())
                else:
                    raw = values.bfloat16().view(torch.uint8).numpy()
                    writer.add_tensor(name, raw, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def converted(folder: Path, quantization: str, threads: int, out: Path) -> Path:
    """Files that `out` has already are taken as they are."""
    path = out / f"{folder.resolve().name}-{FILE_TYPES[quantization]}.gguf"
    if path.exists():
        return path
    partial = path.with_suffix(".partial")
    if quantization == "none":
        write_gguf(folder, partial)
    else:
        llama = library()
        source = converted(folder, "none", threads, out)
        options = llama.llama_model_quantize_default_params()
        options.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{FILE_TYPES[quantization]}")
        options.nthread = threads
        if llama.llama_model_quantize(bytes(source), bytes(partial), ctypes.byref(options)) != 0:
            raise RuntimeError(f"llama.cpp could not make {path.name}")
    return partial.rename(path)


class Peer:
    """A loaded model."""

    def __init__(self, path: Path, threads: int) -> None:
        self.llama = llama = library()
        self.threads = threads
        self.model = llama.llama_model_load_from_file(
            bytes(path), llama.llama_model_default_params()
        )
        if not self.model:
            raise RuntimeError(f"llama.cpp could not load {path}")
        self.vocabulary_size = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self.model))
        self.random = np.random.default_rng(0)

    def close(self) -> None:
        self.llama.llama_model_free(self.model)

    def seconds_for(self, workload: Workload) -> float:
        """From all its prompts to its last token, after a warm-up."""
        prompts, tokens_in, tokens_out = workload
        with self._context(workload) as (context, batch):
            self._generate(context, batch, (prompts, tokens_in, WARM_UP_OUTPUT_TOKENS))
            self.llama.llama_memory_clear(self.llama.llama_get_memory(context), False)
            started = time.perf_counter()
            self._generate(context, batch, (prompts, tokens_in, tokens_out))
            return time.perf_counter() - started

    @contextlib.contextmanager
    def _context(self, workload: Workload) -> Iterator[tuple[Any, Any]]:
        prompts, tokens_in, tokens_out = workload
        llama = self.llama
        options = llama.llama_context_default_params()
        options.n_threads = options.n_threads_batch = self.threads
        options.n_seq_max = prompts
        options.n_ctx = (
            prompts * ((tokens_in + tokens_out) // CONTEXT_GRANULE + 1) * CONTEXT_GRANULE
        )
        options.n_batch = max(options.n_batch, prompts * tokens_in)
        context = llama.llama_init_from_model(self.model, options)
        if not context:
            raise RuntimeError(f"llama.cpp could not make a context of {options.n_ctx} tokens")
        batch = llama.llama_batch_init(prompts * tokens_in, 0, 1)
        try:
            yield context, batch
        finally:
            llama.llama_batch_free(batch)
            llama.llama_free(context)

    def _generate(self, context: Any, batch: Any, workload: Workload) -> None:
        prompts, tokens_in, tokens_out = workload
        tokens = self.random.integers(self.vocabulary_size, size=(prompts, tokens_in)).tolist()
        position = 0
        for _ in range(tokens_out):
            length = len(tokens[0])
            tokens = [[token] for token in self._step(context, batch, tokens, position)]
            position += length

    def _step(self, context: Any, batch: Any, tokens: list[list[int]], position: int) -> list[int]:
        """Adds each sequence's tokens, and gives the likeliest next one for each."""
        last_rows = []
        row = 0
        for sequence, added in enumerate(tokens):
            for offset, token in enumerate(added):
                batch.token[row], batch.pos[row] = token, position + offset
                batch.n_seq_id[row], batch.seq_id[row][0] = 1, sequence
                batch.logits[row] = offset == len(added) - 1
                row += 1
            last_rows.append(row - 1)
        batch.n_tokens = row
        if (status := self.llama.llama_decode(context, batch)) != 0:
            raise RuntimeError(f"llama_decode failed with {status}")
        logits = (self.llama.llama_get_logits_ith(context, row) for row in last_rows)
        return [int(np.ctypeslib.as_array(one, (self.vocabulary_size,)).argmax()) for one in logits]


@contextlib.contextmanager
def loaded(
    folder: Path, quantization: str, threads: int, gguf_folder: Path | None = None
) -> Iterator[Peer]:
    describe(quantization)  # refuses an unfair build before the slow conversion
    with tempfile.TemporaryDirectory(prefix="plimsoll-gguf-") as scratch:
        path = converted(folder, quantization, threads, gguf_folder or Path(scratch))
        with contextlib.closing(Peer(path, threads)) as peer:
            yield peer


def parse_workload(text: str) -> Workload:
    prompts, tokens_in, tokens_out = map(int, text.replace("x", "/").split("/"))
    return prompts, tokens_in, tokens_out


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("workloads", nargs="+", type=parse_workload, metavar="PROMPTSxIN/OUT")
    parser.add_argument("--quantization", choices=FILE_TYPES, default="none")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--gguf-folder", type=Path, help="keeps the converted files for next time")
    arguments = parser.parse_args()
    try:
        with loaded(
            arguments.folder, arguments.quantization, arguments.threads, arguments.gguf_folder
        ) as peer:
            seconds = [peer.seconds_for(workload) for workload in arguments.workloads]
    except RuntimeError as error:
        sys.exit(f"error: {error}")
    print(json.dumps({"engine": describe(arguments.quantization), "seconds": seconds}))


if __name__ == "__main__":
    main()
