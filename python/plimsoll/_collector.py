"""Building a request's outputs from its updates."""

from dataclasses import replace

from ._backend import Request, Update
from ._keywords import warn
from .outputs import CompletionOutput, Logprob, RequestOutput


class Collector:
    def __init__(self, request_id: str, prompt: str | None, request: Request) -> None:
        self.request_id = request_id
        self.prompt = prompt
        self.request = request
        self.finished = False
        self._prompt_logprobs: list[dict[int, Logprob] | None] | None = None
        self.prompt_token_ids = request.token_ids
        self._cached_tokens = 0
        self._choices = [CompletionOutput(index, "", []) for index in range(request.params.n)]
        self._changed: set[int] = set()
        self._scaling = ""
        if request.params.logprobs is not None:
            for choice in self._choices:
                choice.cumulative_logprob, choice.logprobs = 0.0, []

    def add(self, update: Update) -> None:
        self.finished = update.finished
        self._cached_tokens = update.cached_tokens
        self.prompt_token_ids = update.prompt_token_ids or self.prompt_token_ids
        self._scaling = self._scaling or update.scaling
        if update.prompt_logprobs is not None:
            self._prompt_logprobs = update.prompt_logprobs
        for news in update.choices:
            self._changed.add(news.choice)
            choice = self._choices[news.choice]
            choice.token_ids += news.token_ids
            if self.request.params.detokenize:
                choice.text += news.text
            choice.finish_reason, choice.stop_reason = news.finish_reason, news.stop_reason
            if news.logprobs and choice.logprobs is not None:
                choice.logprobs += news.logprobs
                total = choice.cumulative_logprob or 0.0
                for token, position in zip(news.token_ids, news.logprobs, strict=True):
                    total += position[token].logprob
                choice.cumulative_logprob = total

    def abort(self) -> None:
        self.finished = True
        for choice in self._choices:
            if not choice.finished():
                choice.finish_reason = "abort"
                self._changed.add(choice.index)

    def has_news(self) -> bool:
        return self.finished or bool(self._changed)

    def everything(self) -> RequestOutput:
        """Later updates leave the result as it is."""
        self._changed.clear()
        return self._output([_copy(choice) for choice in self._choices])

    def delta(self) -> RequestOutput:
        """What has arrived since the last delta."""
        changed = [self._choices[index] for index in sorted(self._changed)]
        output = self._output([_copy(choice) for choice in changed])
        self._changed.clear()
        self._prompt_logprobs = None
        for choice in changed:
            choice.text, choice.token_ids = "", []
            choice.logprobs = None if choice.logprobs is None else []
        return output

    def _output(self, choices: list[CompletionOutput]) -> RequestOutput:
        if self._scaling:
            warn(self._scaling)
            self._scaling = ""
        return RequestOutput(
            self.request_id,
            self.prompt,
            self.prompt_token_ids,
            self._prompt_logprobs,
            choices,
            self.finished,
            self._cached_tokens,
        )


def _copy(choice: CompletionOutput) -> CompletionOutput:
    logprobs = None if choice.logprobs is None else choice.logprobs.copy()
    return replace(choice, token_ids=choice.token_ids.copy(), logprobs=logprobs)
