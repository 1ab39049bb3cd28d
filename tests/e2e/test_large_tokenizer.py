"""A tokenizer with far more tokens than its model is charged for what it is."""

import json

from tests.harness.server import plimsoll, serve

CPU = ("--device", "cpu", "--max-model-len", 64)


def test_it_is_charged_before_it_is_read(bin_dir, tiny_checkpoint, tmp_path):
    model = tiny_checkpoint("SmolLM2-135M-Instruct", layers=1)
    layout = json.loads((model / "tokenizer.json").read_text())
    vocabulary = layout["model"]["vocab"]
    for added in layout["added_tokens"]:
        vocabulary[added["content"]] = added["id"]
    vocabulary |= {f'"{token}\\:': token for token in range(len(vocabulary), 1_000_000)}
    (tmp_path / "tokenizer.json").write_text(json.dumps(layout))
    flags = (*CPU, "--tokenizer", tmp_path)

    refused = plimsoll(bin_dir, "serve", model, "--port", 0, *flags, "--memory-limit", "128MiB")
    assert "the account 'tokenizer' needs 13" in refused.stderr
    with serve(bin_dir, model, *flags) as server:
        assert "--tokenizer has 1000000 tokens" in server.log
        host = server.pool("host")
        assert host["highest_measured_bytes"] <= host["highest_charged_bytes"]
