#include "server/repository/model_loading.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <future>
#include <random>

#include "base/files.h"
#include "base/log.h"
#include "server/repository/config_file.h"
#include "server/repository/config_support.h"
#include "server/repository/model_folders.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSerializedName = "model.dali";
constexpr const char* kSourceName = "dali.py";
constexpr std::chrono::milliseconds kStopPollPeriod{50};

// The first that exists. One that fails to load is not passed over: its fault is to be seen.
fs::path find_pipeline_file(const fs::path& version_folder, const std::string& configured) {
  const std::string first = configured.empty() ? kSerializedName : configured;
  std::error_code missing;
  if (fs::is_regular_file(version_folder / first, missing)) return version_folder / first;
  if (!fs::is_regular_file(version_folder / kSourceName, missing)) {
    fail_input("{} holds neither {:.100} nor {}, and only DALI pipelines are supported",
               version_folder.string(), first, kSourceName);
  }
  if (first != kSerializedName) {
    log_warning("{} has no {:.100}, so {} is loaded", version_folder.string(), first, kSourceName);
  }
  return version_folder / kSourceName;
}

struct WarmUpTensor {
  Reservation charge;
  std::string bytes;
};

WarmUpTensor make_warm_up_tensor(PipelineService& service, const fs::path& folder,
                                 const inference::ModelWarmup::Input& input, int64_t bytes,
                                 int64_t sample_count) {
  const fs::path file = folder / "warmup" / input.input_data_file();
  std::error_code problem;
  const auto file_bytes = input.has_input_data_file() ? fs::file_size(file, problem) : 0;
  if (problem) fail_input("cannot read {}: {}", file.string(), problem.message());
  const int64_t sample_bytes = bytes / sample_count;
  WarmUpTensor tensor{service.charge_request(
      bytes + std::max(sample_bytes, static_cast<int64_t>(file_bytes)), "the warm-up data")};
  std::string sample = input.has_input_data_file() ? read_file(file) : std::string(sample_bytes, 0);
  if (std::ssize(sample) < sample_bytes) {
    fail_input("{} has {} bytes, but its dims need {}", file.string(), sample.size(), sample_bytes);
  }
  if (input.random_data()) std::ranges::generate(sample, std::minstd_rand());
  tensor.bytes.reserve(bytes);
  while (std::ssize(tensor.bytes) < bytes) tensor.bytes.append(sample, 0, sample_bytes);
  return tensor;
}

void run_to_its_end(ModelVersion& version, const InferRequest& request,
                    const std::stop_token& stop) {
  std::promise<std::optional<Error>> outcome;
  std::future<std::optional<Error>> error = outcome.get_future();
  const PipelineTicket ticket =
      ModelVersion::infer(version.open_call(), request,
                          [&](InferResult result) { outcome.set_value(std::move(result.error)); });
  do {
    if (stop.stop_requested()) fail(ErrorKind::kUnavailable, "the server is shutting down");
  } while (error.wait_for(kStopPollPeriod) != std::future_status::ready);
  if (const std::optional<Error> found = error.get()) throw Error(*found);
}

void warm_up(PipelineService& service, const fs::path& folder, const inference::ModelWarmup& plan,
             ModelVersion& version, const std::stop_token& stop) {
  constexpr int64_t kMostBytes = int64_t{1} << 50;
  const bool is_batched = version.settings().config->max_batch_size() > 0;
  const int64_t sample_count = is_batched ? std::max(plan.batch_size(), 1U) : 1;
  const auto tensors = std::make_shared<std::vector<WarmUpTensor>>();
  tensors->reserve(plan.inputs().size());
  InferRequest request{.input_owner = tensors};
  for (const auto& [name, input] : plan.inputs()) {
    const std::string& type_name = inference::DataType_Name(input.data_type());
    InferInput tensor{name, type_name.substr(type_name.find('_') + 1)};
    if (is_batched) tensor.shape.push_back(sample_count);
    tensor.shape.insert(tensor.shape.end(), input.dims().begin(), input.dims().end());
    // A type that is not known is refused with the request.
    const ElementType type = parse_element_type(tensor.datatype).value_or(ElementType::kUint8);
    const std::optional<int64_t> bytes = checked_product(tensor.shape, element_bytes(type));
    if (!bytes || *bytes > kMostBytes) {
      fail_input("the dims of \"{:.100}\" must be those of a real tensor", name);
    }
    tensors->push_back(make_warm_up_tensor(service, folder, input, *bytes, sample_count));
    tensor.bytes = tensors->back().bytes;
    request.inputs.push_back(std::move(tensor));
  }
  for (uint32_t run = 0; run < std::max(plan.count(), 1U); ++run) {
    run_to_its_end(version, request, stop);
  }
}

void warm_up_all(PipelineService& service, const fs::path& folder, const ConfigFile& file,
                 ModelVersion& version, const std::stop_token& stop) {
  for (int at = 0; at < file.config().model_warmup_size(); ++at) {
    const inference::ModelWarmup& plan = file.config().model_warmup(at);
    try {
      warm_up(service, folder, plan, version, stop);
    } catch (const Error& error) {
      file.at("model_warmup", at)
          .at("name")
          .refuse("the model_warmup \"{:.100}\" failed: {}", plan.name(), error.what());
    }
  }
  version.forget_calls();
}

struct ReadVersion {
  int64_t number = 0;
  std::shared_ptr<const Pipeline> pipeline;
  ModelSettings settings;
  PipelineServing serving;
};

// One at a time, so that each can be charged before the next is read.
void read_versions(const RepositoryOptions& options, const fs::path& folder, const ConfigFile& file,
                   const std::function<void(ReadVersion)>& take) {
  const std::string name = folder.filename();
  check_support(file, name);
  Placement placement = place_model(file, options.has_gpu);
  std::vector<int64_t> present = find_versions(folder);
  if (present.empty()) {
    fail_input("{} has no version folder; a repository holds MODEL/1/{} or MODEL/1/{}",
               folder.string(), kSourceName, kSerializedName);
  }
  for (const int64_t number : choose_versions(file, std::move(present))) {
    std::shared_ptr<const Pipeline> pipeline = Pipeline::load(
        find_pipeline_file(folder / std::to_string(number), file.config().default_model_filename()),
        options.pipeline);
    ModelSettings settings = settle_model(file, name, *pipeline, options.completes_configs,
                                          options.has_gpu && placement.may_use_gpu);
    PipelineServing serving{.name = name,
                            .batching = settings.batching,
                            .may_use_gpu = placement.may_use_gpu,
                            .sample_output_bytes = settings.signature.fixed_output_bytes()};
    take({number, std::move(pipeline), std::move(settings), std::move(serving)});
  }
  if (const std::vector<std::string> idle = idle_fields(file); !idle.empty()) {
    placement.notices.push_back(fmt::format("these have no effect: {}", fmt::join(idle, ", ")));
  }
  for (const std::string& notice : placement.notices) log_info("model '{}': {}", name, notice);
}

}  // namespace

std::vector<VersionNeeds> measure_model(const RepositoryOptions& options, const fs::path& folder) {
  std::vector<VersionNeeds> needs;
  read_versions(options, folder, ConfigFile(folder, std::nullopt), [&](const ReadVersion& read) {
    needs.push_back({read.number, read.pipeline->held_bytes(),
                     PipelineService::floor_bytes(read.serving),
                     read.serving.may_use_gpu && read.pipeline->can_use_gpu()});
  });
  return needs;
}

ModelVersions load_model(PipelineService& service, const RepositoryOptions& options,
                         const fs::path& folder, const std::optional<std::string>& config_json,
                         const std::stop_token& stop) {
  const ConfigFile file(folder, config_json);
  ModelVersions versions;
  read_versions(options, folder, file, [&](ReadVersion read) {
    std::unique_ptr<ServedPipeline> served =
        service.add(std::move(read.pipeline), std::move(read.serving));
    versions.push_back(std::make_shared<ModelVersion>(read.number, std::move(read.settings),
                                                      std::move(served), options.keeps_summaries));
    warm_up_all(service, folder, file, *versions.back(), stop);
  });
  return versions;
}

}  // namespace plimsoll
