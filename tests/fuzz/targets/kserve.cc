#include <memory>

#include "base/byte_size.h"
#include "fuzz/targets/targets.h"
#include "server/common/api_error.h"
#include "server/kserve/json_tensor.h"
#include "server/kserve/requests.h"
#include "server/repository/signature.h"
#include "support/temp_folder.h"

namespace plimsoll::fuzz {
namespace {

// A repository with no models, on no port. Bodies are charged to its service.
struct Backend {
  TempFolder folder;
  Runtime runtime{{.device = DeviceChoice::kCpu, .cpu_threads = 1}};
  PipelineService service{runtime, {}};
  Repository repository{service, {.folders = {folder.path()}}};
};

// Binds it to a model that takes whatever type and rank it has, and writes it as a reply would.
void bind_and_write(const InferInput& input) {
  const std::vector<int64_t> dims(std::max<size_t>(input.shape.size(), 1) - 1, -1);
  const ElementType type = parse_element_type(input.datatype).value_or(ElementType::kUint8);
  const Signature signature{.inputs = {{input.name, type, dims, dims}}, .most_samples = 8};
  const TensorView tensor = signature.bind_inputs({&input, 1}).at(0);
  PLIMSOLL_CHECK(tensor.shape.bytes() == std::ssize(tensor.bytes));
  std::vector<char> text(kserve::json_tensor_bytes_bound(tensor));
  const char* const end = kserve::write_json_tensor(tensor, text.data());
  PLIMSOLL_CHECK(end <= text.data() + text.size());
}

void read_body(Backend& backend, unsigned route, std::string_view input) {
  const bool is_packed = route == 'z';
  const auto [json, binary] = split_at_zero(input);
  http::Request request{.header_lines = is_packed ? "content-encoding:gzip\n" : ""};
  request.body = is_packed ? std::string(input) : std::string(json).append(binary);
  request.body_charge = backend.service.charge_request(std::ssize(request.body), "the body");
  const auto body = std::make_shared<kserve::RequestBody>(backend.service, request, kMiB);
  if (route == 'x') {
    kserve::read_index(*body);
  } else if (route == 'l') {
    kserve::read_load(*body);
  } else if (route == 'u') {
    kserve::read_unload(*body);
  } else {
    const auto json_bytes = is_packed ? std::nullopt : std::optional(std::ssize(json));
    const kserve::InferCall call = kserve::read_infer(backend.repository, {"m"}, body, json_bytes);
    for (const InferInput& tensor : call.request.inputs) bind_and_write(tensor);
  }
}

}  // namespace

void kserve_body(std::string_view input) {
  static Backend backend;
  const unsigned route = take_byte(input);
  try {
    read_body(backend, route, input);
  } catch (const ApiError& error) {
    PLIMSOLL_CHECK(error.head().status < 500);
    fail_input("{}", error.what());
  }
}

}  // namespace plimsoll::fuzz
