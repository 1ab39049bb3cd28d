#include <array>
#include <cctype>
#include <string_view>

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
};

// Where a name has several sizes, the first is the one that the bare name means.
constexpr auto kKnownCards = std::to_array<KnownCard>({
    {"H100 80GB", 81000, 132, 2048},
    {"H200", 143000, 132, 2048},
    {"B200", 182000, 148, 2048},
    {"A100 80GB", 81000, 108, 2048},
    {"A100 40GB", 40300, 108, 2048},
    {"A10", 22500, 72, 1536},
    {"A10G", 22500, 80, 1536},
    {"L4", 22500, 58, 1536},
    {"L40S", 45400, 142, 1536},
    {"RTX A6000", 48500, 84, 1536},
    {"RTX 3060 12GB", 11900, 28, 1536},
    {"RTX 3090", 24100, 82, 1536},
    {"RTX 4060 Ti 16GB", 15900, 34, 1536},
    {"RTX 4070", 11800, 46, 1536},
    {"RTX 4080", 15900, 76, 1536},
    {"RTX 4090", 24000, 128, 1536},
    {"RTX 5060 Ti 16GB", 15800, 36, 1536},
    {"RTX 5080", 15800, 84, 1536},
    {"RTX 5090", 32000, 170, 1536},
    {"RTX PRO 6000", 97000, 188, 1536},
});

// "NVIDIA GeForce RTX-4090" becomes " rtx 4090 ", so that whole words can be searched for.
std::string words_of(std::string_view name) {
  std::string words = " ";
  std::string word;
  for (const unsigned char letter : std::string(name) + " ") {
    if (std::isalnum(letter) != 0) {
      word += static_cast<char>(std::tolower(letter));
      continue;
    }
    if (!word.empty() && word != "nvidia" && word != "geforce") words += word + " ";
    word.clear();
  }
  return words;
}

}  // namespace

GpuCard known_gpu_card(const std::string& name) {
  const std::string wanted = words_of(name);
  std::string names;
  for (const KnownCard& card : kKnownCards) {
    const std::string known = words_of(card.name);
    // Either may be the longer: "H100", or nvidia-smi's "NVIDIA H100 80GB HBM3".
    if (wanted != " " && (known.find(wanted) != std::string::npos || wanted.starts_with(known))) {
      return {std::string(card.name), card.usable_mib * kMiB, card.multiprocessors,
              card.threads_per_multiprocessor};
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
