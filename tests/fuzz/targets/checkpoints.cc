#include <algorithm>
#include <vector>

#include "checkpoint/gguf/model_config.h"
#include "checkpoint/gguf/text_files.h"
#include "checkpoint/safetensors.h"
#include "fuzz/targets/targets.h"
#include "support/temp_folder.h"
#include "text/tokenizer/tokenizer.h"

namespace plimsoll::fuzz {
namespace {

constexpr int64_t kMostReadElements = 512;

// The end of each, where a wrong size or order would leave the file.
void read_tensors(const Safetensors& tensors) {
  for (const auto& [name, tensor] : tensors.tensors()) {
    const auto file_bytes = std::filesystem::file_size(tensors.path_of(tensor));
    PLIMSOLL_CHECK(tensor.size_bytes >= 0 &&
                   std::cmp_less_equal(tensor.file_offset_bytes + tensor.size_bytes, file_bytes));
    if (tensors.gguf() == nullptr && !tensor.is_unquantised()) {
      std::vector<std::byte> bytes(tensor.size_bytes);
      tensors.read_bytes(tensor, 0, bytes);
      continue;
    }
    int64_t elements = 1;
    for (const int64_t extent : tensor.shape) elements *= extent;
    const int64_t count = std::min(elements, kMostReadElements);
    std::vector<float> floats(count);
    std::vector<Bf16> rounded(count);
    tensors.read_floats(tensor, elements - count, floats);
    tensors.read_bf16(tensor, elements - count, rounded);
  }
}

}  // namespace

void safetensors_file(std::string_view input) {
  static const TempFolder folder;
  folder.write("model.safetensors", input);
  read_tensors(Safetensors(folder.path()));
}

void gguf_file(std::string_view input) {
  static const TempFolder folder;
  const std::filesystem::path path = folder.write("model.gguf", input);
  // Each reader has its turn, since a refusal by one would hide the faults of the next.
  std::optional<Error> refusal;
  const auto attempt = [&](const auto& read) {
    try {
      read();
    } catch (const Error& error) {
      refusal = error;
    }
  };
  attempt([&] {
    const Config config = gguf::read_config(path);
    if (const auto types = config.section("quantization_config")) gguf::read_quantisation(*types);
  });
  attempt([&] { read_tensors(Safetensors(path)); });
  attempt([&] { gguf::TextFiles::read(path); });
  attempt([&] { exercise(Tokenizer::load(path / "tokenizer.json"), "ab a<s>é\x01\x03\x05"); });
  if (refusal) throw Error(*refusal);
}

}  // namespace plimsoll::fuzz
