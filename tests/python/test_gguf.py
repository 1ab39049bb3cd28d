import pickle

from tests.harness.gguf_files import add_to_store, write_gguf


def test_a_model_of_ollamas_chats_and_has_a_tokenizer(tiny_model, llm, tmp_path, monkeypatch):
    from plimsoll import LLM, SamplingParams

    content = write_gguf(tiny_model, tmp_path / "model.gguf", "BF16").read_bytes()
    add_to_store(tmp_path, "registry.ollama.ai/library/tiny/1b", model=content)
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    chat, greedy = [{"role": "user", "content": "Hello"}], SamplingParams(temperature=0)
    with LLM("ollama:tiny:1b", device="cpu", max_model_len=512) as from_gguf:
        (ours,) = from_gguf.chat(chat, greedy)
        tokenizer = pickle.loads(pickle.dumps(from_gguf.get_tokenizer()))
    (theirs,) = llm.chat(chat, greedy)
    assert ours.outputs[0].token_ids == theirs.outputs[0].token_ids
    assert tokenizer.apply_chat_template(chat) == llm.get_tokenizer().apply_chat_template(chat)
    assert tokenizer.eos_token == "<|im_end|>"
