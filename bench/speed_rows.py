"""What each row of bench/speed.py measures. Rows run in the order of ROWS, which spares starts."""

import contextlib
import functools
import itertools
import os
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import memory_sampler
import stream_client
from speed_lab import LLAMA, Lab, Program, Report, Setup, Workload, cache_files
from speed_tables import Line

Lines = Iterator[Line]

BF16 = Setup()
INT8 = ("--quantization", "int8")
INT4 = ("--quantization", "int4")
FP8 = ("--quantization", "fp8", "--activation-dtype", "fp8")

STREAM = (1, 8, 128)
PREFILL = (8, 2048, 1)
BATCH = (256, 128, 128)
SATURATED = (3000, 128, 128)
START_TITLE = "Process start to first token, files cached (s)"

# For Llama-3.1-8B on an H100 SXM, by workload and precision. None was reproduced here.
PUBLISHED = {
    (STREAM, "bf16"): "155, vLLM 0.19",
    (STREAM, "4 bits"): "255, SGLang with torchao",
    (SATURATED, "bf16"): "16,117, TensorRT-LLM 0.15",
    ((1000, 1000, 1000), "bf16"): "7,721, TensorRT-LLM 0.15",
    ((1000, 2048, 128), "bf16"): "1,972, TensorRT-LLM 0.15",
    (SATURATED, "FP8 weights and activations"): "28,312, TensorRT-LLM 1.0",
}


def rate(tokens_per_second: float) -> str:
    return f"{tokens_per_second:,.{0 if tokens_per_second >= 100 else 1}f}"


def title_of(workload: Workload, precision: str) -> str:
    prompts, tokens_in, tokens_out = workload
    if tokens_out == 1:
        return f"Prefill of {prompts:,} x {tokens_in:,}, {precision} (input tok/s)"
    who = "One stream" if prompts == 1 else f"{prompts:,} requests"
    return f"{who}, {tokens_in:,} in / {tokens_out:,} out, {precision} (tok/s)"


def describe_run(lab: Lab, table: str, setup: Setup, report: Report) -> Line:
    text = (
        f"{lab.model_name(setup.model)} on {report['device']}, which read "
        f"{report['read_bytes_per_second'] / 1e9:,.0f} GB/s and multiplied at "
        f"{report['flops'] / 1e12:,.2f} TFLOP/s."
    )
    if lab.engine_flags:
        text += f" Every engine of ours also had `{' '.join(lab.engine_flags)}`."
    return Line(table, text, subject="hardware")


def speed_cells(report: Report) -> dict[str, str]:
    return {
        "Plimsoll": rate(report["tokens_per_second"]),
        "The hardware's limit": rate(report["limit_tokens_per_second"]),
        "Share": f"{report['share_of_limit']:.0%}",
    }


def speed(
    lab: Lab, sizes: tuple[int, int, int], setup: Setup = BF16, precision: str = "bf16"
) -> Lines:
    workload = lab.sized(*sizes)
    # Those that are set against each other start alike, with no graph recorded.
    report = lab.measure(setup, workload, in_new_process=sizes == SATURATED)
    cells = speed_cells(report)
    is_comparable = "H100" in report["device"] and not (lab.arguments.model or lab.engine_flags)
    if is_comparable and (published := PUBLISHED.get((workload, precision))):
        cells["Best published"] = published
    if setup == BF16:
        yield describe_run(lab, "speed", setup, report)
    detail = "{seconds:.1f} s, {steps} steps, {preemptions} preemptions".format(**report)
    yield Line("speed", title_of(workload, precision), cells, detail=detail)


def ratio(
    lab: Lab, title: str, tokens_per_second: float, against: str, is_inverse: bool = False
) -> Line:
    usual = saturated_report(lab, BF16)["tokens_per_second"]
    ours, other = (usual, tokens_per_second) if is_inverse else (tokens_per_second, usual)
    cells = {"Tok/s": rate(ours), "Against": f"{rate(other)} {against}"}
    title = "{}, {:,} x {} / {}".format(title, *lab.sized(*SATURATED))
    return Line("ratios", title, cells | {"Ratio": f"{ours / other:.1%}"})


def saturated_report(lab: Lab, setup: Setup) -> Report:
    return lab.measure(setup, lab.sized(*SATURATED), in_new_process=True)


def variant(lab: Lab, title: str, setup: Setup) -> Lines:
    workloads = [lab.sized(*sizes) for sizes in (STREAM, PREFILL, BATCH)]
    text = "As prompts x tokens in / out: one stream is {}, prefill {}, and the batch {}."
    cells = {}
    for column, workload in zip(("One stream", "Prefill", "Batch"), workloads, strict=True):
        report = lab.measure(setup, workload)
        cells[column] = f"{rate(report['tokens_per_second'])} ({report['share_of_limit']:.0%})"
    yield Line("variants", text.format(*workloads), subject="workloads")
    yield Line("variants", f"{lab.model_name(setup.model)}, {title}", cells)


def stream(lab: Lab) -> Lines:
    """One stream in bf16"""
    return speed(lab, STREAM)


def batch(lab: Lab) -> Lines:
    """Prefill and 256 requests, which transformers can run too"""
    yield from speed(lab, PREFILL)
    yield from speed(lab, BATCH)
    yield from variant(lab, "bf16", BF16)


def long_prompts(lab: Lab) -> Lines:
    """1,000 requests of 2,048 in and 128 out"""
    return speed(lab, (1000, 2048, 128))


def long_replies(lab: Lab) -> Lines:
    """1,000 requests of 1,000 in and 1,000 out"""
    return speed(lab, (1000, 1000, 1000))


def saturated(lab: Lab) -> Lines:
    """3,000 requests of 128 in and 128 out"""
    return speed(lab, SATURATED)


def elastic(lab: Lab) -> Lines:
    """Those from an idle engine, against --reserve"""
    if cache_bytes := saturated_report(lab, BF16)["cache_bytes_at_start"]:
        raise RuntimeError(f"the elastic engine started with {cache_bytes} bytes of cache")
    reserved = saturated_report(lab, Setup(flags=("--reserve",)))["tokens_per_second"]
    yield ratio(lab, "Elastic memory", reserved, "with `--reserve`", is_inverse=True)


def http(lab: Lab) -> Lines:
    """Those streamed over HTTP, against the offline rate"""
    saturated_report(lab, BF16)
    with lab.server(BF16) as port:
        vocabulary_size = lab.vocabulary_size(LLAMA)
        streamed = stream_client.tokens_per_second(port, vocabulary_size, *lab.sized(*SATURATED))
    yield ratio(lab, "Streamed over HTTP", streamed, "offline")


def fp8(lab: Lab) -> Lines:
    """Those with FP8 weights and activations"""
    saturated_report(lab, BF16)
    setup, precision = Setup(flags=FP8), "FP8 weights and activations"
    yield from speed(lab, SATURATED, setup, precision)
    yield ratio(lab, precision, saturated_report(lab, setup)["tokens_per_second"], "in bf16")


def gap_cells(streams: list[stream_client.Stream], start: float, end: float) -> dict[str, str]:
    gaps_ms = sorted(
        1000 * (later - earlier)
        for stream in streams
        for earlier, later in itertools.pairwise(stream.token_times())
        if later > start and earlier < end
    )
    shares = {"Median": 0.5, "99th percentile": 0.99, "Longest": 1}
    return {name: f"{gaps_ms[int(at * (len(gaps_ms) - 1))]:.1f}" for name, at in shares.items()}


def gaps(lab: Lab) -> Lines:
    """The gap between tokens while long prompts arrive"""
    quiet_seconds, period_seconds, long_count = 1.0, 0.5, 6
    count, tokens_in, _ = lab.sized(32, 128, 1)
    long_tokens = lab.sized(1, 8000, 1).tokens_in
    make_request = functools.partial(stream_client.make_request, lab.vocabulary_size(LLAMA))
    for flags in ((), ("--max-num-batched-tokens", "8192")):
        running = [
            stream_client.Stream(make_request(tokens_in, 30_000), is_awaited=False)
            for _ in range(count)
        ]
        arriving = [
            stream_client.Stream(make_request(long_tokens, 1), quiet_seconds + at * period_seconds)
            for at in range(long_count)
        ]
        with lab.server(Setup(flags=flags)) as port:
            stream_client.run_streams(port, running + arriving)
        for one in running + arriving:
            one.check()
        if not all(
            one.pieces and stream_client.STREAM_END not in one.pieces[-1][1] for one in running
        ):
            raise RuntimeError("the streams did not run for as long as the prompts arrived")
        first_sent, last_answered = arriving[0].sent_at, arriving[-1].pieces[-1][0]
        if not flags:
            all_started = max(one.pieces[0][0] for one in running)
            yield Line(
                "gaps", f"{count} streams alone", gap_cells(running, all_started, first_sent)
            )
        cells = gap_cells(running, first_sent, last_answered)
        wait_seconds = statistics.median(one.token_times()[0] - one.sent_at for one in arriving)
        cells["A long prompt's first token"] = f"{1000 * wait_seconds:.0f}"
        title = f"With a prompt of {long_tokens:,} every {period_seconds} s"
        yield Line("gaps", f"The same with `{' '.join(flags)}`" if flags else title, cells)


def int4(lab: Lab) -> Lines:
    """One stream, prefill and 256 requests at 4 bits"""
    yield from speed(lab, STREAM, Setup(flags=INT4), "4 bits")
    yield from variant(lab, "4 bits", Setup(flags=INT4))


def portable(lab: Lab) -> Lines:
    """The same in bf16 and at 4 bits, with nothing that came with Hopper"""
    yield from variant(lab, "bf16, portable kernels", Setup(is_portable=True))
    yield from variant(lab, "4 bits, portable kernels", Setup(flags=INT4, is_portable=True))


def qwen(lab: Lab) -> Lines:
    """The same for Qwen3.5-9B in bf16, at 8 and at 4 bits"""
    for precision, flags in {"bf16": (), "8 bits": INT8, "4 bits": INT4}.items():
        yield from variant(lab, precision, Setup("Qwen3.5-9B", (*flags, "--language-model-only")))


def experts(lab: Lab) -> Lines:
    """The same for Qwen3-30B-A3B in bf16 and at 4 bits; the limit counts its active weights"""
    for precision, flags in {"bf16": (), "4 bits": INT4}.items():
        yield from variant(lab, precision, Setup("Qwen3-30B-A3B", flags))


def start(lab: Lab) -> Lines:
    """From process start to the first token"""
    if lab.start_count == 0:
        lab.engine(BF16)  # brings the program's own files into the cache
    lab.close()
    cache_files(lab.folder(LLAMA))
    seconds = lab.engine(BF16).facts["first_token_seconds"]
    yield Line("speed", START_TITLE, {"Plimsoll": f"{seconds:.2f}"})


def growth(lab: Lab) -> Lines:
    """Time and memory at 10 times the prompt, the queue and the streams"""
    noise, grain_bytes = 1.1, 2 << 20
    engine = lab.engine(BF16)
    is_on_gpu = engine.facts["device_type"] == "cuda"
    for what, small, field in (
        ("The prompt", lab.sized(1, 3000, 1), "tokens_in"),
        ("The queue", lab.sized(400, 16, 2), "prompts"),
        ("The streams", lab.sized(100, 16, 32), "prompts"),
    ):
        large = small._replace(**{field: 10 * getattr(small, field)})
        # The engine gives its memory back between workloads.
        (_, small_bytes), (_, large_bytes) = (
            memory_sampler.with_growth(
                engine.process.pid, is_on_gpu, functools.partial(engine.run, workload)
            )
            for workload in (small, large)
        )
        # The first runs paid for recording graphs.
        before, after = engine.run(small), engine.run(large)
        work, time = (after[key] / before[key] for key in ("work_flops", "seconds"))
        cells = {"Work": f"{work:.1f} times", "Time": f"{time:.1f} times"}
        keeps_pace = time <= noise * work
        columns = ("Host memory", "Device memory")
        for column, low, high in zip(columns, small_bytes, large_bytes, strict=False):
            cells[column] = f"{low >> 20:,} to {high >> 20:,} MiB"
            keeps_pace &= high <= 10 * noise * (low + grain_bytes)
        cells["Keeps pace"] = "yes" if keeps_pace else "**no**"
        yield Line("growth", f"{what}, {small} to {large}", cells)


def peer_command(lab: Lab, folder: Path) -> list[str]:
    script = Path(__file__).with_name("transformers_peer.py")
    command = [sys.executable, str(script), str(folder), "--device", lab.arguments.device]
    return command + (["--threads", str(lab.arguments.threads)] if lab.arguments.threads else [])


def transformers(lab: Lab) -> Lines:
    """The peer at hand: its start, one stream, prefill and 256 requests"""
    lab.close()
    folder = lab.folder(LLAMA)
    cache_files(folder)
    command = peer_command(lab, folder) + (["--compile"] if lab.arguments.compile else [])
    Program(command, dict(os.environ)).close()  # brings its libraries into the cache
    with contextlib.closing(Program(command, dict(os.environ))) as peer:
        yield Line("speed", f"The peer is {peer.facts['engine']}.", subject="peer")
        seconds = peer.facts["first_token_seconds"]
        for workload in (lab.sized(*sizes) for sizes in (STREAM, PREFILL, BATCH)):
            speed = rate(workload.counted_tokens / peer.run(workload)["seconds"])
            yield Line("speed", title_of(workload, "bf16"), {"`transformers`": speed})
        yield Line("speed", START_TITLE, {"`transformers`": f"{seconds:.2f}"})


def images(lab: Lab) -> Lines:
    """64 callers with images of 512 x 512 and 64 tokens out, beside batched transformers"""
    import image_client

    setup, rounds = Setup("Qwen2.5-VL-7B-Instruct", ("--max-model-len", "4096")), 8
    sizes = callers, side, tokens_out = lab.sized(64, 512, 64)
    with lab.server(setup) as port:
        call = functools.partial(image_client.run_callers, port, callers, side, tokens_out)
        call(range(callers))  # a warm-up, on other pictures
        ours, tokens_in = call(range(callers, callers * (1 + rounds)))
    text_alone = lab.measure(setup, Workload(callers, tokens_in, tokens_out))
    lab.close()
    command = [*peer_command(lab, lab.folder(setup.model)), "--images"]
    with contextlib.closing(Program(command, dict(os.environ))) as peer:
        theirs = callers / peer.run(sizes)["seconds"]
    yield describe_run(lab, "images", setup, text_alone)
    cells = {
        "Plimsoll": rate(ours),
        "`transformers`": rate(theirs),
        "Ratio": f"{ours / theirs:.2f}",
        "The hardware's limit, less the tower": rate(
            text_alone["limit_tokens_per_second"] / tokens_out
        ),
    }
    yield Line("images", f"{callers} callers, {side} x {side}, {tokens_out} tokens out", cells)


def median_cells(workload: Workload, turns: list[tuple[Report, float]]) -> dict[str, str]:
    """A shared CPU's speed drifts, so each of our runs is set against the peer's next one."""
    reports = sorted((report for report, _ in turns), key=lambda report: report["seconds"])
    ratios = sorted(seconds / report["seconds"] for report, seconds in turns)
    peer_seconds = statistics.median(seconds for _, seconds in turns)
    return speed_cells(reports[len(reports) // 2]) | {
        "llama.cpp": rate(workload.counted_tokens / peer_seconds),
        "Ratio": f"{statistics.median(ratios):.2f}",
        "Range": f"{ratios[0]:.2f} to {ratios[-1]:.2f}",
    }


def cpu(lab: Lab) -> Lines:
    """Llama-3.2-1B on the CPU beside llama.cpp, in bf16 and at 4 bits"""
    import llama_cpp_peer

    gguf_folder = Path(lab.arguments.checkpoints)
    gguf_folder.mkdir(parents=True, exist_ok=True)
    threads = lab.arguments.threads or len(os.sched_getaffinity(0))
    workloads = [lab.sized(*sizes) for sizes in ((1, 8, 64), (1, 512, 1), (16, 8, 64))]
    rounds = 2 if lab.arguments.shrink > 1 else 7
    method = f"Both have {threads} threads and take {rounds} turns each; the figures are medians."
    for precision, quantization in {"bf16": "none", "4 bits": "int4"}.items():
        flags = ("--quantization", quantization, "--threads", str(threads))
        setup = Setup("Llama-3.2-1B-Instruct", flags, is_on_cpu=True)
        with llama_cpp_peer.loaded(
            lab.folder(setup.model), quantization, threads, gguf_folder
        ) as peer:
            engine = lab.engine(setup)
            yield describe_run(lab, "cpu", setup, engine.facts)
            yield Line("cpu", method, subject="method")
            text = f"The peer for {precision} is {llama_cpp_peer.describe(quantization)}."
            yield Line("cpu", text, subject=precision)
            for workload in workloads:
                turns = [(engine.run(workload), peer.seconds_for(workload)) for _ in range(rounds)]
                yield Line("cpu", title_of(workload, precision), median_cells(workload, turns))


ROWS: dict[str, Callable[[Lab], Lines]] = {
    "stream": stream,
    "batch": batch,
    "2048/128": long_prompts,
    "1000/1000": long_replies,
    "128/128": saturated,
    "elastic": elastic,
    "http": http,
    "fp8": fp8,
    "gaps": gaps,
    "int4": int4,
    "portable": portable,
    "qwen": qwen,
    "experts": experts,
    "start": start,
    "growth": growth,
    "transformers": transformers,
    "images": images,
    "cpu": cpu,
}
