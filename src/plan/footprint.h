#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "memory/ledger.h"
#include "models/model.h"
#include "plan/fit_options.h"
#include "runner/runner_shape.h"

namespace plimsoll {

// Two photographs of 12 megapixels.
inline constexpr int64_t kLeastNamedImagesBytes = 8 * kMiB;

using AccountBytes = std::array<int64_t, kAccountCount>;

constexpr int64_t& bytes_in(AccountBytes& accounts, Account account) {
  return accounts[static_cast<size_t>(account)];
}
int64_t total_bytes(const AccountBytes& accounts);

// What a runner takes to serve one request of max_model_len tokens in steps of one size.
struct Footprint {
  int max_model_len = 0;
  RunnerShape shape;  // each group's max_slabs is what that one request needs
  AccountBytes device{};
  AccountBytes host{};
  // For a vision model. The bytes are the host's, and come on top of `host`.
  int image_tokens = 0;
  int64_t decoding_bytes = 0;
  int64_t named_images_bytes = 0;
  bool may_name_more_images = false;  // where there is room
  // The process takes requests for so many replicas: none if it is a rank. Each has its own
  // decoding_bytes, and its own lists of slabs.
  int schedulers = 1;
  // What the text and the tower each take of scratch. The shape's tiers follow from these.
  std::vector<ScratchTier> text_scratch;
  std::vector<ScratchTier> tower_scratch;
};

// Builds a runner on the dry device, runs its heaviest steps, and reads the ledger.
Footprint measure_footprint(const Model& model, const Sizing& sizing, const FitOptions& options,
                            int max_model_len, int step_rows, int image_tokens = 0);

// Gives the text the larger of its own scratch and `other`'s, tier by tier.
void raise_text_scratch(Footprint& footprint, std::span<const ScratchTier> other);

// What lists a model's stored tensors on the host, beyond the allowance for the program: the files'
// headers, the model's declarations, and the loader's queue.
int64_t tensor_list_bytes(const ModelSpec& model);

}  // namespace plimsoll
