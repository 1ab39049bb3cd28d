#pragma once

#include <memory>

#include "checkpoint/config.h"
#include "models/model_spec.h"
#include "models/pass.h"

namespace plimsoll {

// The pieces of images that pass a vision tower together. A row of the Pass is a patch.
struct TowerGroup {
  const uint8_t* pixels = nullptr;  // only for the first block
  const Patch* patches = nullptr;
  Bf16* hidden = nullptr;  // [rows, width], which carries over from one range of blocks to the next
  Bf16* outputs = nullptr;               // rows of output_count * hidden_size
  const int32_t* output_rows = nullptr;  // for each token, in the patches' order
};

// A model's structure. It holds no device memory and no state, so one object serves the dry run
// and the real one. `hidden` is [rows, hidden_size].
class Model {
 public:
  virtual ~Model() = default;

  virtual const ModelSpec& spec() const = 0;

  virtual void embed(Pass& pass, Bf16* hidden) const = 0;
  virtual void run_layers(Pass& pass, Bf16* hidden, int first_layer, int end_layer) const = 0;
  virtual void compute_logits(Pass& pass, const Bf16* hidden, int rows, float* logits) const = 0;
  // For a model with a VisionSpec. The outputs are whole once the last block has run.
  virtual void run_tower(Pass& pass, const TowerGroup& group, int first_block, int end_block) const;
};

// A config with this flag gives a vision model's text part alone.
inline constexpr std::string_view kTextOnlyFlag = "language_model_only";

// Throws an Error that names the field for a config that no family covers, or whose
// quantisation cannot be read.
std::unique_ptr<Model> make_model(const Config& config);

// The same model, with other formats or placements for its tensors.
std::unique_ptr<Model> with_spec(std::shared_ptr<const Model> model, ModelSpec spec);

}  // namespace plimsoll
