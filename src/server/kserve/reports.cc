#include "server/kserve/reports.h"

#include "server/common/json_text.h"

namespace plimsoll::kserve {
namespace {

template <typename Elements, typename Write>
std::string array_json(const Elements& elements, Write write) {
  std::string text = "[";
  for (size_t at = 0; at < elements.size(); ++at) {
    append_separator(at, text);
    text += write(elements[at]);
  }
  return text + "]";
}

std::string port_json(const PortMetadata& port) {
  return "{" + tensor_fields(port.name, port.type, port.shape) + "}";
}

std::string time_json(const TimeTotal& total) {
  return fmt::format(R"({{"count":{},"ns":{}}})", total.count, total.ns);
}

template <typename Totals>
std::string compute_fields(const Totals& totals) {
  return fmt::format(R"("compute_input":{},"compute_infer":{},"compute_output":{})",
                     time_json(totals.compute_input), time_json(totals.compute_infer),
                     time_json(totals.compute_output));
}

std::string batch_json(const BatchStatistics& batch) {
  return fmt::format(R"({{"batch_size":{},{}}})", batch.batch_size, compute_fields(batch));
}

std::string model_statistics_json(const ModelStatistics& model) {
  return fmt::format(
      R"({{"name":{},"version":"{}","last_inference":{},"inference_count":{},"execution_count":{},)"
      R"("inference_stats":{{"success":{},"fail":{},"queue":{},{},"cache_hit":{},"cache_miss":{}}},)"
      R"("response_stats":{{}},"batch_stats":{},"memory_usage":[]}})",
      json_string(model.name), model.version, model.last_inference_ms, model.inference_count,
      model.execution_count, time_json(model.success), time_json(model.fail),
      time_json(model.queue), compute_fields(model), time_json({}), time_json({}),
      array_json(model.batches, batch_json));
}

std::string index_entry_json(const IndexEntry& entry) {
  std::string text = R"({"name":)" + json_string(entry.name);
  const auto add = [&](std::string_view key, std::string_view value) {
    if (!value.empty()) text += fmt::format(R"(,"{}":{})", key, json_string(value));
  };
  add("version", entry.version);
  add("state", entry.state);
  add("reason", entry.reason);
  return text + "}";
}

}  // namespace

std::string tensor_fields(std::string_view name, ElementType type, std::span<const int64_t> shape) {
  return fmt::format(R"("name":{},"datatype":"{}","shape":{})", json_string(name),
                     element_type_name(type),
                     array_json(shape, [](int64_t extent) { return std::to_string(extent); }));
}

std::string server_json() {
  return fmt::format(R"({{"name":"plimsoll","version":"{}","extensions":{}}})", PLIMSOLL_VERSION,
                     array_json(Repository::extensions(), json_string));
}

std::string metadata_json(const ModelMetadata& model) {
  return fmt::format(R"({{"name":{},"versions":{},"platform":{},"inputs":{},"outputs":{}}})",
                     json_string(model.name), array_json(model.versions, json_string),
                     json_string(model.platform), array_json(model.inputs, port_json),
                     array_json(model.outputs, port_json));
}

std::string statistics_json(std::span<const ModelStatistics> models) {
  return fmt::format(R"({{"model_stats":{}}})", array_json(models, model_statistics_json));
}

std::string index_json(std::span<const IndexEntry> entries) {
  return array_json(entries, index_entry_json);
}

}  // namespace plimsoll::kserve
