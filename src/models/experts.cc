#include "models/experts.h"

#include <fmt/core.h>

#include <algorithm>

namespace plimsoll {

ExpertSettings read_experts(const Config& config, std::string_view count_key) {
  const auto read_at_most = [&](std::string_view key, int highest) {
    const int count = config.get_count(key);
    if (count > highest) {
      config.reject(key, fmt::format("is {}, but at most {} can run", count, highest));
    }
    return count;
  };
  // The rows of all experts are counted in 32 bits.
  constexpr int kWidest = 1 << 17;
  constexpr int kWidthGranule = 8;
  const auto read_width = [&](std::string_view key) {
    const int width = read_at_most(key, kWidest);
    if (width % kWidthGranule != 0) {
      config.reject(key,
                    fmt::format("is {}, but experts need a multiple of {}", width, kWidthGranule));
    }
    return width;
  };
  read_width("hidden_size");
  const int count = read_at_most(count_key, Routing::kMostExperts);
  const int chosen_count =
      read_at_most("num_experts_per_tok", std::min(count, Routing::kMostChosen));
  return {.routing = {.expert_count = count, .chosen_count = chosen_count},
          .width = read_width("moe_intermediate_size")};
}

Experts::Experts(ModelSpec& spec, const std::string& prefix, const ExpertSettings& settings)
    : routing_(settings.routing) {
  const int count = routing_.expert_count;
  spec.routing = routing_;
  router_ = spec.add_matrix({{prefix + ".gate.weight", count}}, spec.hidden_size);
  // An error here sends a token to another expert, and the matrix is tiny.
  spec.tensors[router_.index].is_never_quantised = true;
  if (settings.has_choice_biases) {
    choice_biases_ = spec.add_floats({prefix + ".gate.e_score_correction_bias", count});
  }

  const Extent width{"channels of an expert", settings.width, 1, Division::kInGranules};
  std::vector<TensorSource> gate_up;
  std::vector<TensorSource> down;
  for (int expert = 0; expert < count; ++expert) {
    const std::string name = fmt::format("{}.experts.{}.", prefix, expert);
    gate_up.push_back(divided_source(name + "gate_proj.weight", {width}));
    gate_up.push_back(divided_source(name + "up_proj.weight", {width}));
    down.push_back({name + "down_proj.weight", spec.hidden_size});
  }
  gate_up_ = spec.add_matrix(std::move(gate_up), spec.hidden_size, TensorUse::kExpert);
  down_ = spec.add_matrix(std::move(down), width, TensorUse::kExpert);
  if (settings.shared_width > 0) {
    shared_.emplace(spec, prefix + ".shared_experts", settings.shared_width, false);
  }
}

void Experts::run(Pass& pass, const RmsNorm& input_norm, Bf16* hidden) const {
  const Arena::Scope scope(pass.scratch());
  // Before anything is added to the hidden state.
  const Bf16* const shared_gated = shared_ ? shared_->gate(pass, input_norm, hidden) : nullptr;
  auto* const logits = pass.scratch().take<float>(int64_t{pass.rows()} * routing_.expert_count);
  const Matrix& gate_up = pass.matrix(gate_up_);
  BlockSum sum(pass, hidden, gate_up.columns);
  pass.run(LinearOp{.input = hidden,
                    .rows = pass.rows(),
                    .norm = input_norm,
                    .weight = pass.matrix(router_),
                    .epilogue = Epilogue::kStoreFloat,
                    .output = logits});
  ExpertsOp op{.input = hidden,
               .rows = pass.rows(),
               .norm = input_norm,
               .routing = routing_,
               .logits = logits,
               .choice_biases = pass.values<float>(choice_biases_),
               .gate_up = gate_up,
               .down = pass.matrix(down_),
               .epilogue = sum.next_epilogue(),
               .output = sum.output()};
  op.first_held = pass.shard().tensor_rank() * op.held_count() % routing_.expert_count;
  pass.run(op);
  if (shared_) shared_->add_down(shared_gated, sum);
  sum.finish();
}

}  // namespace plimsoll
