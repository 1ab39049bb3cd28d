import json


def edited_copy(model, out, edit=None):
    """Links to a model's files, but for config.json, which `edit` may change."""
    out.mkdir()
    for file in model.iterdir():
        if file.name != "config.json":
            (out / file.name).symlink_to(file)
    config = json.loads((model / "config.json").read_text())
    if edit:
        edit(config)
    (out / "config.json").write_text(json.dumps(config))
    return out


def rewrite_json(link, **changes):
    """Puts a changed file in the place of one of edited_copy()'s links."""
    fields = json.loads(link.read_text()) | changes
    link.unlink()
    link.write_text(json.dumps(fields))


def with_added_bos(model, out):
    """A copy of a tiny SmolLM2 whose tokenizer puts a BOS before each text, as Llama's does."""
    bos = json.loads((model / "config.json").read_text())["bos_token_id"]
    start, text = "<|endoftext|>", {"Sequence": {"id": "A", "type_id": 0}}
    processor = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": start, "type_id": 0}}, text],
        "pair": [text],
        "special_tokens": {start: {"id": start, "ids": [bos], "tokens": [start]}},
    }
    edited_copy(model, out)
    rewrite_json(out / "tokenizer.json", post_processor=processor)
    rewrite_json(out / "tokenizer_config.json", bos_token=start)
    return out
