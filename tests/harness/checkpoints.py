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
