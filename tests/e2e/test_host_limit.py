"""The resident set stays under the host's limit on every device, through sleep and waking."""

from random import Random

from tests.harness.load import complete_all, completion, random_tokens, vocabulary_size
from tests.harness.server import MIB, plan, serve, status_bytes, wait_until


def test_host_floor_holds_through_sleeps(bin_dir, tiny_checkpoint, device):
    model = tiny_checkpoint("Qwen2.5-7B-Instruct")
    flags = (*device.flags, "--max-model-len", 512, "--max-num-batched-tokens", 256)
    planned = plan(bin_dir, model, *flags, env=device.env)
    limit_bytes = (planned["host"] or planned["device"])["floor_bytes"]
    flags += ("--host-memory-limit", limit_bytes, "--sleep-after", 0.2)
    random, vocabulary = Random(0), vocabulary_size(model)

    with serve(bin_dir, model, *flags, env=device.env) as server:
        asleep_bytes = []
        for _ in range(5):
            prompts = [random_tokens(random, 10 + 20 * n, vocabulary) for n in range(16)]
            complete_all(server.url, [completion(p, 8, score_prompt=True) for p in prompts])
            wait_until(lambda: server.memory()["engine"]["state"] == "asleep", 30, server.memory)
            asleep_bytes.append(status_bytes(server.pid, "VmRSS"))
        peak_bytes = status_bytes(server.pid, "VmHWM")
    print(f"\npeak {peak_bytes // MIB} of {limit_bytes // MIB} MiB; asleep", asleep_bytes)
    assert peak_bytes <= limit_bytes
    assert asleep_bytes[-1] <= asleep_bytes[1] + 8 * MIB
