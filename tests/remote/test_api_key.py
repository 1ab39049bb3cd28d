import pickle

import pytest
from plimsoll import LLM
from plimsoll.errors import InvalidInputError

from tests.harness.server import serve


def test_a_key_comes_from_the_call_or_the_environment(bin_dir, model, monkeypatch):
    with serve(bin_dir, model, "--device", "cpu", "--api-key", "open-sesame") as server:
        for key, words in ((None, "needs a key"), ("wrong", "does not take this key")):
            with pytest.raises(InvalidInputError, match=f"{words}.*api_key"):
                LLM.connect(server.url, api_key=key)
        with LLM.connect(server.url, api_key="open-sesame") as llm:
            assert llm.generate("a")[0].finished
            assert pickle.loads(pickle.dumps(llm.get_tokenizer())).encode("a")
        monkeypatch.setenv("VLLM_API_KEY", "open-sesame")
        with LLM.connect(server.url) as llm:
            assert llm.generate("a")[0].finished
