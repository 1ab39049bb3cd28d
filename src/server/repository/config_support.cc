#include "server/repository/config_support.h"

#include <algorithm>

#include "server/repository/config_file.h"
#include "server/repository/model_folders.h"

namespace plimsoll {
namespace {

using inference::ModelConfig;
using inference::ModelInstanceGroup;

constexpr const char* kSplitParameter = "split_along_outer_axis";

void refuse_if(bool is_set, const ConfigPlace& place, const std::string& field) {
  if (is_set) place.at(field).refuse("{} is not supported", field);
}

void check_backend(const ConfigFile& file) {
  const ModelConfig& config = file.config();
  if (config.has_ensemble_scheduling()) {
    file.at("ensemble_scheduling")
        .refuse(
            "ensemble_scheduling is not supported; call the DALI model by itself, and pass its "
            "output on");
  }
  const auto require_dali = [&](const std::string& field, const std::string& value) {
    if (value.empty() || value == "dali") return;
    file.at(field).refuse("the {} \"{:.100}\" is not supported; only \"dali\" is", field, value);
  };
  require_dali("backend", config.backend());
  require_dali("platform", config.platform());
}

void check_file_names(const ConfigFile& file) {
  const auto check = [](const ConfigPlace& place, const std::string& name) {
    if (!stays_inside(name))
      place.refuse("the file \"{:.100}\" is outside the model's folder", name);
  };
  check(file.at("default_model_filename"), file.config().default_model_filename());
  for (int at = 0; at < file.config().model_warmup_size(); ++at) {
    for (const auto& [name, input] : file.config().model_warmup(at).inputs()) {
      check(file.at("model_warmup", at), input.input_data_file());
    }
  }
}

}  // namespace

void check_support(const ConfigFile& file, std::string_view model_name) {
  const ModelConfig& config = file.config();
  check_backend(file);
  if (!config.name().empty() && config.name() != model_name) {
    file.at("name").refuse("the name is \"{:.100}\", but it must be that of its folder, \"{}\"",
                           config.name(), model_name);
  }
  refuse_if(config.has_sequence_batching(), file.top(), "sequence_batching");
  refuse_if(!config.batch_input().empty(), file.top(), "batch_input");
  refuse_if(!config.batch_output().empty(), file.top(), "batch_output");
  refuse_if(!config.model_operations().op_library_filename().empty(), file.top(),
            "model_operations");
  refuse_if(!config.model_repository_agents().agents().empty(), file.top(),
            "model_repository_agents");
  refuse_if(config.model_transaction_policy().decoupled(), file.at("model_transaction_policy"),
            "decoupled");
  for (int at = 0; at < config.input_size(); ++at) {
    refuse_if(config.input(at).optional(), file.at("input", at), "optional");
    refuse_if(config.input(at).is_shape_tensor(), file.at("input", at), "is_shape_tensor");
  }
  for (int at = 0; at < config.output_size(); ++at) {
    refuse_if(config.output(at).is_shape_tensor(), file.at("output", at), "is_shape_tensor");
  }
  if (const auto split = config.parameters().find(kSplitParameter);
      split != config.parameters().end() && !split->second.string_value().empty()) {
    file.at_key(kSplitParameter).refuse("the parameter {} is not supported", kSplitParameter);
  }
  check_file_names(file);
}

std::vector<std::string> idle_fields(const ConfigFile& file) {
  const ModelConfig& config = file.config();
  std::vector<std::string> names;
  const auto note = [&](bool is_set, std::string name) {
    if (is_set && std::ranges::count(names, name) == 0) names.push_back(std::move(name));
  };
  note(config.has_optimization(), "optimization");
  note(!config.runtime().empty(), "runtime");
  note(!config.cc_model_filenames().empty(), "cc_model_filenames");
  note(!config.metric_tags().empty(), "metric_tags");
  note(config.has_model_metrics(), "model_metrics");
  note(config.response_cache().enable(), "response_cache");

  const inference::ModelDynamicBatching& batching = config.dynamic_batching();
  note(batching.preserve_ordering(), "preserve_ordering");
  note(batching.priority_levels() > 0, "priority_levels");
  note(batching.default_priority_level() > 0, "default_priority_level");
  note(!batching.priority_queue_policy().empty(), "priority_queue_policy");
  note(batching.default_queue_policy().timeout_action() == inference::ModelQueuePolicy::DELAY,
       "timeout_action DELAY");

  for (const inference::ModelInput& input : config.input()) {
    note(input.format() != inference::ModelInput::FORMAT_NONE, "format");
    note(input.is_non_linear_format_io(), "is_non_linear_format_io");
  }
  for (const inference::ModelOutput& output : config.output()) {
    note(!output.label_filename().empty(), "label_filename");
    note(output.is_non_linear_format_io(), "is_non_linear_format_io");
  }
  for (const ModelInstanceGroup& group : config.instance_group()) {
    note(group.has_rate_limiter(), "rate_limiter");
    note(!group.secondary_devices().empty(), "secondary_devices");
    note(!group.profile().empty(), "profile");
    note(group.passive(), "passive");
    note(!group.host_policy().empty(), "host_policy");
  }
  const size_t first_parameter = names.size();
  for (const auto& [key, value] : config.parameters()) {
    names.push_back(fmt::format("the parameter {:.100}", key));
  }
  std::sort(names.begin() + static_cast<ptrdiff_t>(first_parameter), names.end());
  return names;
}

Placement place_model(const ConfigFile& file, bool has_gpu) {
  const auto& groups = file.config().instance_group();
  bool allows_gpu = groups.empty();
  bool asks_for_gpu = false;
  bool names_other_gpus = false;
  int64_t instance_count = 0;
  std::optional<int> stranded_group;  // one that lists only other GPUs than ours
  for (int at = 0; at < groups.size(); ++at) {
    const ModelInstanceGroup& group = groups[at];
    instance_count += std::max(group.count(), 1);
    if (group.kind() == ModelInstanceGroup::KIND_CPU) continue;
    asks_for_gpu |= group.kind() == ModelInstanceGroup::KIND_GPU;
    const auto first_gpu_count = std::ranges::count(group.gpus(), 0);
    names_other_gpus |= first_gpu_count < group.gpus_size();
    if (group.gpus().empty() || first_gpu_count > 0) {
      allows_gpu = true;
    } else {
      stranded_group = at;
    }
  }
  if (has_gpu && !allows_gpu && stranded_group) {
    file.at("instance_group", *stranded_group)
        .at("gpus")
        .refuse(
            "GPU {0} is asked for, but a server uses only GPU 0, the first that it can see; start "
            "it with CUDA_VISIBLE_DEVICES={0}, and write gpus: [ 0 ]",
            groups[*stranded_group].gpus(0));
  }
  Placement placement{.may_use_gpu = allows_gpu};
  if (!has_gpu && asks_for_gpu) {
    placement.notices.emplace_back("it asks for KIND_GPU, but runs on the CPU, as the server does");
  } else if (has_gpu && names_other_gpus) {
    placement.notices.emplace_back(
        "of the GPUs that it lists, only GPU 0 is used; start a server for each of the others");
  }
  if (instance_count > 1) {
    placement.notices.push_back(
        fmt::format("one instance, which uses all threads, stands for its {}", instance_count));
  }
  return placement;
}

std::vector<int64_t> choose_versions(const ConfigFile& file, std::vector<int64_t> present) {
  const inference::ModelVersionPolicy& policy = file.config().version_policy();
  const ConfigPlace place = file.at("version_policy");
  if (policy.has_specific()) {
    const auto& wanted = policy.specific().versions();
    for (const int64_t version : wanted) {
      if (std::ranges::count(present, version) > 0) continue;
      place.at("specific").at("versions").refuse("version {} has no folder", version);
    }
    std::erase_if(present, [&](int64_t version) { return !std::ranges::count(wanted, version); });
  } else if (!policy.has_all()) {
    const int64_t count = policy.has_latest() ? policy.latest().num_versions() : 1;
    present.erase(present.begin(), present.end() - std::min(count, std::ssize(present)));
  }
  if (present.empty()) place.refuse("version_policy selects no version");
  return present;
}

}  // namespace plimsoll
