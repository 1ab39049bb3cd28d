// Fetches a model and prints its folder. Ctrl+C cancels.
//
//   hub_probe MODEL [config|text|weights [REVISION [DOWNLOAD_DIR]]]

#include <csignal>
#include <cstdio>
#include <string>
#include <vector>

#include "base/error.h"
#include "checkpoint/model_source.h"

namespace {

volatile std::sig_atomic_t interrupted = 0;

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::string last_stage = arguments.size() > 1 ? arguments[1] : "weights";
  plimsoll::ModelSourceOptions options{.is_cancelled = [] { return interrupted != 0; }};
  if (arguments.size() > 2) options.revision = arguments[2];
  if (arguments.size() > 3) options.download_dir = arguments[3];
  std::signal(SIGINT, [](int) { interrupted = 1; });
  try {
    const auto source = plimsoll::ModelSource::open(arguments.at(0), options);
    if (last_stage != "config") source->fetch_text_files();
    if (last_stage == "weights") source->fetch_weights();
    std::puts(source->folder().c_str());
    return 0;
  } catch (const plimsoll::Error& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
