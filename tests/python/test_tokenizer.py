"""get_tokenizer() beside transformers, after its engine has gone."""

import json
import shutil

import pytest
from plimsoll import LLM, PlimsollWarning

TEXT = "Größe<|im_end|> 1234 tokens , 你好"
CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello,"}]
USES = {
    "encode": lambda t: (t.encode(TEXT), t.encode(TEXT, truncation=True, max_length=3)),
    "decode": lambda t: [t.decode(t.encode(TEXT), skip_special_tokens=s) for s in (True, False)],
    "batch_decode": lambda t: t.batch_decode(t([TEXT, TEXT], return_tensors="pt").input_ids),
    "call": lambda t: (dict(t(TEXT)), dict(t([TEXT, "a"], padding=True))),
    "tokens": lambda t: (t.tokenize(TEXT), t.convert_tokens_to_string(t.tokenize(TEXT))),
    "convert": lambda t: (t.convert_tokens_to_ids(["a", "nø"]), t.convert_ids_to_tokens(260)),
    "special": lambda t: (t.eos_token, t.eos_token_id, t.bos_token_id, t.pad_token_id),
    "all_special": lambda t: {"<|im_start|>", "<|im_end|>"} <= set(t.all_special_tokens),
    "named": lambda t: t.special_tokens_map,
    "max_length": lambda t: dict(t(TEXT, max_length=2)),
    "vocabulary": lambda t: (len(t), t.get_vocab(), t.model_max_length, t.chat_template),
    "chat": lambda t: t.apply_chat_template(CHAT, tokenize=False, add_generation_prompt=True),
    "chat-ids": lambda t: t.apply_chat_template([CHAT, CHAT[:1]], return_dict=False),
    "chat-continued": lambda t: dict(
        t.apply_chat_template(CHAT, continue_final_message=True, return_dict=True)
    ),
}


@pytest.fixture(scope="module")
def tokenizers(real_model):
    from transformers import AutoTokenizer

    return LLM(real_model, device="cpu").get_tokenizer(), AutoTokenizer.from_pretrained(real_model)


@pytest.mark.parametrize("use", USES)
def test_it_agrees_with_transformers(tokenizers, use):
    ours, theirs = tokenizers
    assert USES[use](ours) == USES[use](theirs)


def test_ids_without_a_token(tokenizers):
    ours, _ = tokenizers
    assert ours.convert_ids_to_tokens([-1, 10**6]) == [None, None]
    assert ours.decode([-1, 10**6]) == ""


def test_truncating_on_the_left(tokenizers, monkeypatch):
    for tokenizer in tokenizers:
        monkeypatch.setattr(tokenizer, "truncation_side", "left")
    ours, theirs = (t.encode(TEXT, truncation=True, max_length=3) for t in tokenizers)
    assert ours == theirs == tokenizers[0].encode(TEXT)[-3:]


def test_what_has_no_effect_is_warned_of(tokenizers):
    ours, _ = tokenizers
    with pytest.warns(PlimsollWarning, match="max_length has no effect"):
        ours(TEXT, max_length=2, padding=True)
    with pytest.warns(PlimsollWarning, match="did you mean 'add_generation_prompt'"):
        ours.apply_chat_template(CHAT, add_generaton_prompt=True)
    with pytest.warns(PlimsollWarning, match="'tools' has no effect"):
        ours.apply_chat_template(CHAT, tools=[{"name": "saw"}])


@pytest.fixture
def tokenizer_with(tiny_model, tmp_path):
    """Of a model whose only templates are in those files."""

    def load(files):
        folder = shutil.copytree(tiny_model, tmp_path / "model")
        (folder / "chat_template.jinja").unlink(missing_ok=True)
        config = json.loads((folder / "tokenizer_config.json").read_text())
        config.pop("chat_template", None)
        for name, text in (files | {"tokenizer_config.json": json.dumps(config)}).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        return LLM(folder, device="cpu", max_model_len=64).get_tokenizer()

    return load


def test_a_processors_template_is_known(tokenizer_with):
    tokenizer = tokenizer_with({"chat_template.json": '{"chat_template": "plain"}'})
    assert tokenizer.chat_template == "plain"
    with pytest.warns(PlimsollWarning, match="'tools' has no effect"):
        assert tokenizer.apply_chat_template(CHAT, tools=[{}], tokenize=False) == "plain"


def test_a_template_file_is_read_as_text(tokenizer_with):
    assert tokenizer_with({"chat_template.jinja": "\ufeffa\r\nb\r\n"}).chat_template == "a\nb\n"


@pytest.mark.filterwarnings("error::plimsoll.PlimsollWarning")
def test_a_template_for_tools_is_known(tokenizer_with):
    files = {"additional_chat_templates/tool_use.jinja": "{{ tools[0].name }}"}
    tokenizer = tokenizer_with(files | {"chat_template.jinja": "plain"})
    assert tokenizer.chat_template == {"default": "plain", "tool_use": "{{ tools[0].name }}"}
    assert tokenizer.apply_chat_template(CHAT, tools=[{"name": "saw"}], tokenize=False) == "saw"
