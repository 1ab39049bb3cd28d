#include "models/model.h"

#include <utility>

#include "base/error.h"

namespace plimsoll {
namespace {

class RespecifiedModel final : public Model {
 public:
  RespecifiedModel(std::shared_ptr<const Model> model, ModelSpec spec)
      : model_(std::move(model)), spec_(std::move(spec)) {}

  const ModelSpec& spec() const override { return spec_; }

  void embed(Pass& pass, Bf16* hidden) const override { model_->embed(pass, hidden); }
  void run_layers(Pass& pass, Bf16* hidden, int first_layer, int end_layer) const override {
    model_->run_layers(pass, hidden, first_layer, end_layer);
  }
  void compute_logits(Pass& pass, const Bf16* hidden, int rows, float* logits) const override {
    model_->compute_logits(pass, hidden, rows, logits);
  }

  void run_tower(Pass& pass, const TowerGroup& group, int first_block,
                 int end_block) const override {
    model_->run_tower(pass, group, first_block, end_block);
  }

 private:
  std::shared_ptr<const Model> model_;
  ModelSpec spec_;
};

}  // namespace

void Model::run_tower(Pass& /*pass*/, const TowerGroup& /*group*/, int /*first_block*/,
                      int /*end_block*/) const {
  fail(ErrorKind::kInternal, "{} has no vision tower", spec().architecture);
}

std::unique_ptr<Model> with_spec(std::shared_ptr<const Model> model, ModelSpec spec) {
  PLIMSOLL_CHECK(spec.tensors.size() == model->spec().tensors.size());
  return std::make_unique<RespecifiedModel>(std::move(model), std::move(spec));
}

}  // namespace plimsoll
