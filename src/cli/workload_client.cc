#include "cli/workload_client.h"

#include <algorithm>
#include <chrono>
#include <deque>

#include "base/seconds.h"

namespace plimsoll {
namespace {

void finish_oldest(std::deque<Generation>& open, const Workload& workload) {
  int64_t tokens = 0;
  for (GenerationOutput output; !output.finished;) {
    output = open.front().wait(1);
    if (output.error) throw Error(*output.error);
    for (const ChoiceOutput& choice : output.choices) tokens += std::ssize(choice.tokens);
  }
  if (tokens != workload.output_tokens) {
    fail(ErrorKind::kInternal, "a request gave {} tokens instead of {}", tokens,
         workload.output_tokens);
  }
  open.pop_front();
}

}  // namespace

WorkloadClient::WorkloadClient(Engine& engine, uint64_t seed)
    : engine_(engine),
      random_(seed),
      any_token_(0, std::min(engine.tokenizer().size(), engine.vocabulary_size()) - 1) {}

double WorkloadClient::seconds_for(const Workload& workload) {
  const auto start = std::chrono::steady_clock::now();
  std::deque<Generation> open;
  for (int sent = 0; sent < workload.prompt_count;) {
    try {
      open.push_back(engine_.submit(make_request(workload)));
      ++sent;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kOverloaded || open.empty()) throw;
      finish_oldest(open, workload);
    }
  }
  while (!open.empty()) finish_oldest(open, workload);
  return seconds_since(start);
}

Request WorkloadClient::make_request(const Workload& workload) {
  Request request;
  request.prompt.resize(workload.input_tokens);
  for (TokenId& token : request.prompt) {
    // Some special tokens stand for images.
    do {
      token = any_token_(random_);
    } while (engine_.tokenizer().is_special(token));
  }
  request.sampling.temperature = 0;
  request.sampling.max_tokens = workload.output_tokens;
  request.sampling.ignore_eos = true;
  return request;
}

}  // namespace plimsoll
