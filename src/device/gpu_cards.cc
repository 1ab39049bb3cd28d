#include <array>
#include <cctype>
#include <string_view>
#include <utility>

#include "base/byte_size.h"
#include "base/error.h"
#include "device/gpu.h"

namespace plimsoll {
namespace {

struct KnownCard {
  std::string_view name;
  int usable_mib;  // rounded down from the nominal size, by what drivers keep for themselves
  int multiprocessors;
  int threads_per_multiprocessor;
  bool is_hopper = false;
};

// Where a model has several sizes, the first is the one that its bare name means.
constexpr auto kKnownCards = std::to_array<KnownCard>({
    {"H100 80GB", 81000, 132, 2048, true},   {"H200 141GB", 143000, 132, 2048, true},
    {"B200 180GB", 182000, 148, 2048},       {"A100 80GB", 81000, 108, 2048},
    {"A100 40GB", 40300, 108, 2048},         {"A10 24GB", 22500, 72, 1536},
    {"A10G 24GB", 22500, 80, 1536},          {"L4 24GB", 22500, 58, 1536},
    {"L40S 48GB", 45400, 142, 1536},         {"RTX A6000 48GB", 48500, 84, 1536},
    {"RTX 3060 12GB", 11900, 28, 1536},      {"RTX 3090 24GB", 24100, 82, 1536},
    {"RTX 4060 8GB", 7800, 24, 1536},        {"RTX 4060 Ti 16GB", 15900, 34, 1536},
    {"RTX 4070 12GB", 11800, 46, 1536},      {"RTX 4080 16GB", 15900, 76, 1536},
    {"RTX 4090 24GB", 24000, 128, 1536},     {"RTX 5060 Ti 16GB", 15800, 36, 1536},
    {"RTX 5080 16GB", 15800, 84, 1536},      {"RTX 5090 32GB", 32000, 170, 1536},
    {"RTX PRO 6000 96GB", 97000, 188, 1536},
});

// The words that tell cards apart: "NVIDIA A100-SXM4-80GB" is the model "a100" in the size "80gb".
struct CardName {
  explicit CardName(std::string_view name) {
    std::string word;
    for (const unsigned char letter : std::string(name) + " ") {
      if (std::isalnum(letter) != 0) {
        word += static_cast<char>(std::tolower(letter));
      } else {
        add(std::exchange(word, ""));
      }
    }
  }

  void add(const std::string& word) {
    for (const std::string_view filler : {"nvidia", "geforce", "rtx", "sxm", "pcie", "hbm"}) {
      if (word.starts_with(filler)) {
        if (filler == "rtx") model += word.substr(filler.size());  // as in "RTX4090"
        return;
      }
    }
    (word.ends_with("gb") ? size : model) += word;
  }

  std::string model;
  std::string size;
};

}  // namespace

GpuCard known_gpu_card(const std::string& name) {
  const CardName wanted(name);
  std::string names;
  for (const KnownCard& card : kKnownCards) {
    const CardName known(card.name);
    if (wanted.model == known.model && (wanted.size.empty() || wanted.size == known.size)) {
      return {.name = std::string(card.name),
              .total_bytes = card.usable_mib * kMiB,
              .multiprocessors = card.multiprocessors,
              .threads_per_multiprocessor = card.threads_per_multiprocessor,
              .multiplies_fp8 = card.is_hopper};
    }
    names += fmt::format("{}{}", names.empty() ? "" : ", ", card.name);
  }
  fail_input("'{}' is not a card that Plimsoll knows\n  give --memory-limit instead, or one of: {}",
             name, names);
}

GpuCard default_gpu_card() {
  return known_gpu_card("H100");
}

}  // namespace plimsoll
