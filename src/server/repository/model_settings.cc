#include "server/repository/model_settings.h"

#include <algorithm>
#include <limits>

#include "base/byte_size.h"
#include "server/repository/config_file.h"

namespace plimsoll {
namespace {

using inference::ModelConfig;

constexpr int kMostBatchSize = 1 << 16;
constexpr int64_t kMostSampleBytes = 1024 * kGiB;  // keeps a batch's bytes far from overflowing

template <typename Dims>
std::vector<int64_t> to_vector(const Dims& dims) {
  return {dims.begin(), dims.end()};
}

// The products of the fixed sizes before, between and after the open ones.
std::vector<std::optional<int64_t>> fixed_runs(std::span<const int64_t> dims) {
  std::vector<std::optional<int64_t>> runs;
  for (auto start = dims.begin();;) {
    const auto end = std::find(start, dims.end(), -1);
    runs.push_back(checked_product({start, end}));
    if (end == dims.end()) return runs;
    start = end + 1;
  }
}

class Settler {
 public:
  Settler(const ConfigFile& file, const Pipeline& pipeline, bool completes)
      : file_(file), pipeline_(pipeline), completes_(completes), config_(file.config()) {}

  ModelSettings settle(const std::string& model_name, bool uses_gpu) && {
    signature_.model_name = model_name;
    settle_batch_size();
    settle_inputs();
    settle_outputs();
    settle_batching();
    write_defaults(uses_gpu);
    const bool allows_override =
        config_.dynamic_batching().default_queue_policy().allow_timeout_override();
    return {std::make_shared<ModelConfig>(std::move(config_)), std::move(signature_),
            std::move(batching_), allows_override};
  }

 private:
  void settle_batch_size() {
    const int declared = std::clamp(pipeline_.declared_batch_size(), 1, kMostBatchSize);
    if (!config_.has_max_batch_size()) config_.set_max_batch_size(completes_ ? declared : 0);
    const int size = config_.max_batch_size();
    if (size < 0 || size > kMostBatchSize) {
      file_.at("max_batch_size")
          .refuse("max_batch_size is {}, but it must be from 0 to {}", size, kMostBatchSize);
    }
    signature_.most_samples = size > 0 ? size : 1;
    dims_count_samples_ = size == 0 && has_axis_more_than_pipeline();
    signature_.has_sample_axis = size > 0 || dims_count_samples_;
    if (!dims_count_samples_) return;
    signature_.most_samples = declared;
    for (const inference::ModelInput& input : config_.input()) {
      if (input.dims().empty() || input.dims(0) < 1) continue;
      signature_.sample_axis_dim = input.dims(0);
      signature_.most_samples = static_cast<int>(std::min<int64_t>(input.dims(0), kMostBatchSize));
    }
  }

  // With max_batch_size 0, dims are whole shapes: of one sample, or of several.
  bool has_axis_more_than_pipeline() const {
    const auto compare = [](const auto& entry, const PipelinePort& port) -> std::optional<bool> {
      if (!port.rank || entry.dims().empty()) return std::nullopt;
      return (entry.has_reshape() ? entry.reshape().shape_size() : entry.dims_size()) > *port.rank;
    };
    for (const inference::ModelInput& input : config_.input()) {
      const auto port = std::ranges::find(pipeline_.inputs(), input.name(), &PipelinePort::name);
      if (port == pipeline_.inputs().end()) continue;
      if (const std::optional<bool> has_more = compare(input, *port)) return *has_more;
    }
    for (int at = 0; at < std::min<int64_t>(config_.output_size(), std::ssize(pipeline_.outputs()));
         ++at) {
      if (const auto has_more = compare(config_.output(at), pipeline_.outputs()[at])) {
        return *has_more;
      }
    }
    return false;
  }

  void settle_inputs() {
    const std::vector<PipelinePort>& ports = pipeline_.inputs();
    auto& entries = *config_.mutable_input();
    const auto name_of = [](const inference::ModelInput& entry) { return entry.name(); };
    for (int at = 0; at < entries.size(); ++at) {
      const std::string& name = entries[at].name();
      const ConfigPlace place = file_.at("input", at).at("name");
      if (std::ranges::count(entries, name, name_of) > 1) {
        place.refuse("two inputs are named \"{:.100}\"", name);
      }
      if (std::ranges::count(ports, name, &PipelinePort::name) > 0) continue;
      std::string known;
      for (const PipelinePort& port : ports) known += fmt::format(" \"{}\"", port.name);
      place.refuse("the pipeline has no external_source named \"{:.100}\"; it has{}", name, known);
    }
    for (const PipelinePort& port : ports) {
      const auto at =
          static_cast<int>(std::ranges::find(entries, port.name, name_of) - entries.begin());
      if (at == entries.size()) {
        if (!completes_) file_.top().refuse("the pipeline's input \"{}\" is missing", port.name);
        entries.Add()->set_name(port.name);
        entries[at].set_allow_ragged_batch(true);
      }
      signature_.inputs.push_back(settle_port(entries[at], port, file_.at("input", at)));
      batching_.is_ragged.push_back(entries[at].allow_ragged_batch());
    }
  }

  void settle_outputs() {
    const std::vector<PipelinePort>& ports = pipeline_.outputs();
    auto& entries = *config_.mutable_output();
    if (entries.size() > std::ssize(ports) || (entries.size() < std::ssize(ports) && !completes_)) {
      file_.at("output").refuse("there are {} outputs, but the pipeline has {}", entries.size(),
                                ports.size());
    }
    for (int at = 0; at < std::ssize(ports); ++at) {
      const ConfigPlace place = file_.at("output", at);
      inference::ModelOutput& entry = at < entries.size() ? entries[at] : *entries.Add();
      if (entry.name().empty()) entry.set_name(ports[at].name);
      if (std::ranges::count(signature_.outputs, entry.name(), &Port::name) > 0) {
        place.at("name").refuse("two outputs are named \"{:.100}\"", entry.name());
      }
      signature_.outputs.push_back(settle_port(entry, ports[at], place));
    }
  }

  template <typename Entry>
  Port settle_port(Entry& entry, const PipelinePort& known, const ConfigPlace& place) const {
    if (completes_ && entry.data_type() == inference::TYPE_INVALID && known.type) {
      inference::DataType type{};
      inference::DataType_Parse(fmt::format("TYPE_{}", element_type_name(*known.type)), &type);
      entry.set_data_type(type);
    }
    if (entry.dims().empty()) {
      if (!known.rank || (!completes_ && *known.rank > 0)) {
        place.at("name").refuse("\"{:.100}\" needs dims{}", entry.name(),
                                completes_ ? " here, or ndim in its external_source" : "");
      }
      entry.mutable_dims()->Resize(*known.rank + (dims_count_samples_ ? 1 : 0), -1);
    }
    Port port{.name = entry.name(), .dims = to_vector(entry.dims())};
    port.type = read_type(port.name, entry.data_type(), known, place);
    port.pipeline_dims = entry.has_reshape() ? to_vector(entry.reshape().shape()) : port.dims;
    check_dims(port, known, place, entry.has_reshape() ? "reshape" : "dims");
    return port;
  }

  ElementType read_type(const std::string& name, inference::DataType written,
                        const PipelinePort& known, const ConfigPlace& place) const {
    if (written == inference::TYPE_INVALID) {
      place.at("name").refuse("\"{:.100}\" needs a data_type{}", name,
                              completes_ ? " here, or dtype in its external_source" : "");
    }
    const std::string& spelling = inference::DataType_Name(written);
    const std::optional<ElementType> type =
        parse_element_type(spelling.substr(spelling.find('_') + 1));
    if (!type) {
      place.at("data_type")
          .refuse(
              "{} is not supported{}", spelling.empty() ? "this data_type" : spelling,
              written == inference::TYPE_STRING ? "; send a file as TYPE_UINT8, dims [ -1 ]" : "");
    }
    if (known.type && known.type != type) {
      place.at("data_type")
          .refuse("\"{:.100}\" is {}, but in the pipeline it is TYPE_{}", name, spelling,
                  element_type_name(*known.type));
    }
    return *type;
  }

  // Also takes the axis of samples out of the dims.
  void check_dims(Port& port, const PipelinePort& known, const ConfigPlace& place,
                  const std::string& pipeline_field) const {
    const std::string written = format_shape(port.pipeline_dims);
    std::vector<int64_t> fixed = port.dims;
    std::erase(fixed, -1);
    const std::optional<int64_t> bytes = checked_product(fixed, element_bytes(port.type));
    if (!bytes || *bytes == 0 || *bytes > kMostSampleBytes) {
      place.at("dims").refuse("the dims {} must each be -1 or positive, and come to at most {}",
                              format_shape(port.dims), format_byte_size(kMostSampleBytes));
    }
    const bool has_samples = dims_count_samples_;
    if (fixed_runs(port.dims) != fixed_runs(port.pipeline_dims) ||
        (has_samples && (port.pipeline_dims.empty() || port.dims[0] != port.pipeline_dims[0]))) {
      place.at("reshape").refuse("the dims {} cannot be reshaped as {}", format_shape(port.dims),
                                 written);
    }
    if (has_samples) {
      port.dims.erase(port.dims.begin());
      port.pipeline_dims.erase(port.pipeline_dims.begin());
    }
    if (known.rank && *known.rank != std::ssize(port.pipeline_dims)) {
      place.at(pipeline_field)
          .refuse("\"{:.100}\" is {}, but in the pipeline a sample of it has {} dimensions",
                  port.name, written, *known.rank);
    }
  }

  void settle_batching() {
    batching_.max_batch_size = signature_.most_samples;
    if (completes_ && config_.max_batch_size() > 1) config_.mutable_dynamic_batching();
    if (!config_.has_dynamic_batching()) return;
    const inference::ModelDynamicBatching& written = config_.dynamic_batching();
    for (const int size : written.preferred_batch_size()) {
      if (size >= 1 && size <= config_.max_batch_size()) continue;
      file_.at("dynamic_batching")
          .at("preferred_batch_size")
          .refuse("a preferred_batch_size is {}, but it must be from 1 to max_batch_size, {}", size,
                  config_.max_batch_size());
    }
    batching_.is_dynamic = config_.max_batch_size() > 0;
    batching_.preferred_sizes.assign(written.preferred_batch_size().begin(),
                                     written.preferred_batch_size().end());
    std::ranges::sort(batching_.preferred_sizes);
    const auto bounded = [](uint64_t us) {
      return static_cast<int64_t>(std::min<uint64_t>(us, kLongestWaitUs));
    };
    batching_.max_delay_us = bounded(written.max_queue_delay_microseconds());
    const inference::ModelQueuePolicy& policy = written.default_queue_policy();
    batching_.max_queue_size = static_cast<int>(
        std::min<uint32_t>(policy.max_queue_size(), std::numeric_limits<int>::max()));
    if (policy.timeout_action() == inference::ModelQueuePolicy::REJECT) {
      batching_.timeout_us = bounded(policy.default_timeout_microseconds());
    }
  }

  // Clients read these from the config without looking whether they are there.
  void write_defaults(bool uses_gpu) {
    using Group = inference::ModelInstanceGroup;
    config_.set_name(signature_.model_name);
    config_.set_backend("dali");
    if (config_.version_policy().policy_choice_case() ==
        inference::ModelVersionPolicy::POLICY_CHOICE_NOT_SET) {
      config_.mutable_version_policy()->mutable_latest()->set_num_versions(1);
    }
    if (config_.instance_group().empty()) config_.add_instance_group();
    for (int at = 0; at < config_.instance_group_size(); ++at) {
      Group& group = *config_.mutable_instance_group(at);
      if (group.name().empty()) group.set_name(fmt::format("{}_{}", config_.name(), at));
      if (group.count() < 1) group.set_count(1);
      if (group.kind() == Group::KIND_AUTO) {
        group.set_kind(uses_gpu ? Group::KIND_GPU : Group::KIND_CPU);
      }
      if (group.kind() == Group::KIND_GPU && group.gpus().empty()) group.add_gpus(0);
    }
  }

  const ConfigFile& file_;
  const Pipeline& pipeline_;
  const bool completes_;
  ModelConfig config_;
  Signature signature_;
  Batching batching_;
  bool dims_count_samples_ = false;
};

}  // namespace

ModelSettings settle_model(const ConfigFile& file, const std::string& model_name,
                           const Pipeline& pipeline, bool completes, bool uses_gpu) {
  return Settler(file, pipeline, completes).settle(model_name, uses_gpu);
}

}  // namespace plimsoll
