"""A checkpoint that recites scripts, so that a test decides what the model says.

Its layers add nothing, so the next token depends on the last alone. Each script is cut into tokens
of its own, and each of those leads to the next. After any other token all logits are 0, so a small
bias on a script's first token starts it. Marks are cut too, which a parser must cope with.
"""

import json
import re
import shutil

import safetensors.torch
import tokenizers
import torch

from tests.server.clients import QUESTION, chat

SHORTEST_PIECE = 3
_SPELLER = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)


def _spelling(text):
    return _SPELLER.pre_tokenize_str(text)[0][0]


class Reciter:
    def __init__(self, base, folder, scripts, template=None, special=()):
        """Each of `special` becomes a special token, and may stand once in all the scripts."""
        self.folder = shutil.copytree(base, folder)
        layout = json.loads((folder / "tokenizer.json").read_text())
        self._keep_only_bytes(layout)
        self._vocabulary = layout["model"]["vocab"]
        self._free_ids = iter(range(256, len(self._vocabulary)))
        self._special = {text: self._add_special(layout, text) for text in special}
        self._chains = {name: self._cut(script) for name, script in scripts.items()}
        (folder / "tokenizer.json").write_text(json.dumps(layout))
        if template:
            shutil.copy(template, folder / "chat_template.jinja")
        self._write_weights()

    def cue(self, name):
        """The fields that start a script."""
        return {"logit_bias": {self._chains[name][0]: 5}, "max_tokens": 400}

    def length(self, name):
        return len(self._chains[name])

    def say(self, client, name, messages=QUESTION, **fields):
        return chat(client, messages, **self.cue(name) | fields)

    @staticmethod
    def _keep_only_bytes(layout):
        """Without merges, no prompt is spelled with a script's tokens."""
        model = layout["model"]
        spellings = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
        spellings += [f"~unused{index}" for index in range(256, len(model["vocab"]))]
        model |= {"vocab": {text: index for index, text in enumerate(spellings)}, "merges": []}

    def _add(self, spelling):
        token = next(self._free_ids)
        self._vocabulary[spelling] = self._vocabulary.pop(f"~unused{token}")
        return token

    def _add_special(self, layout, text):
        token = self._add(text)
        layout["added_tokens"].append(layout["added_tokens"][0] | {"id": token, "content": text})
        return token

    def _cut(self, script):
        chain = []
        for run in re.split(f"({'|'.join(map(re.escape, self._special)) or '(?!)'})", script):
            if run in self._special:
                chain.append(self._special[run])
                continue
            # Under a format, no token may run on past the end of the reasoning.
            for part in filter(None, re.split("(?<=</think>)", run)):
                chain += self._cut_plain(part)
        return chain

    def _cut_plain(self, text):
        pieces = [""]
        for letter in text:
            if self._is_new(pieces[-1], pieces[:-1]):
                pieces.append("")
            pieces[-1] += letter
        while not self._is_new(pieces[-1], pieces[:-1]):
            assert len(pieces) > 1, f"{text!r} is too short, or too like another script"
            pieces[-2:] = ["".join(pieces[-2:])]
        return [self._add(_spelling(piece)) for piece in pieces]

    def _is_new(self, piece, others):
        is_long = len(piece) >= SHORTEST_PIECE
        return is_long and piece not in others and _spelling(piece) not in self._vocabulary

    def _write_weights(self):
        path = self.folder / "model.safetensors"
        weights = safetensors.torch.load(path.read_bytes())
        for name, weight in weights.items():
            weight.fill_(1 if "norm" in name else 0)
        embedding, head = weights["model.embed_tokens.weight"], weights["lm_head.weight"]
        end = json.loads((self.folder / "config.json").read_text())["eos_token_id"]
        random = torch.Generator().manual_seed(0)
        for chain in self._chains.values():
            for token, successor in zip(chain, [*chain[1:], end], strict=True):
                embedding[token] = torch.randn(embedding.shape[1], generator=random).sign()
                head[successor] += embedding[token]
        safetensors.torch.save_file(weights, path)
