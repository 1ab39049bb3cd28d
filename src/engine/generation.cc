#include "engine/generation.h"

#include <algorithm>
#include <chrono>

#include "engine/generation_state.h"

namespace plimsoll {
namespace {

GenerationOutput take_waiting(GenerationState& state) {
  state.has_news = false;
  GenerationOutput rest{.cached_prompt_tokens = state.waiting.cached_prompt_tokens,
                        .finished = state.waiting.finished,
                        .error = state.waiting.error};
  return std::exchange(state.waiting, std::move(rest));
}

}  // namespace

std::string describe_scaling(std::span<const ImageReport> images) {
  const auto first = std::ranges::find_if(images, &ImageReport::was_scaled_down);
  if (first == images.end()) return "";
  const auto others = std::ranges::count_if(images, &ImageReport::was_scaled_down) - 1;
  return fmt::format(
      "image {}, of {} x {} pixels, was scaled down to {} x {} ({} tokens instead of {}){}, to fit "
      "the context and the memory limit",
      first - images.begin() + 1, first->original.width, first->original.height,
      first->scaled.width, first->scaled.height, first->tokens, first->unscaled_tokens,
      others > 0 ? fmt::format(", and {} more likewise", others) : "");
}

Generation::Generation(std::shared_ptr<GenerationState> state) : state_(std::move(state)) {}

Generation::Generation(Generation&&) noexcept = default;

Generation::~Generation() {
  if (!state_) return;
  std::function<void()> on_output;  // destroyed outside the lock
  {
    const std::lock_guard lock(state_->mutex);
    on_output.swap(state_->on_output);
    if (state_->is_finished) return;
  }
  state_->inbox->post([&] { return Inbox::Cancellation{state_->first_id}; });
}

const std::vector<TokenId>& Generation::prompt() const {
  return state_->request.prompt;
}

const std::vector<ImageReport>& Generation::images() const {
  return state_->images;
}

GenerationOutput Generation::take() {
  const std::lock_guard lock(state_->mutex);
  return take_waiting(*state_);
}

GenerationOutput Generation::wait(double timeout_seconds) {
  constexpr double kLongestSeconds = 1e6;  // far from where a clock overflows
  std::unique_lock lock(state_->mutex);
  state_->arrived.wait_for(
      lock, std::chrono::duration<double>(std::min(timeout_seconds, kLongestSeconds)),
      [&] { return state_->has_news || state_->is_finished; });
  return take_waiting(*state_);
}

}  // namespace plimsoll
