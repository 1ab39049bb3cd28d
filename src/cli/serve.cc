#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/load.h"

namespace plimsoll {
namespace {

bool is_in_container() {
  return access("/.dockerenv", F_OK) == 0 || access("/run/.containerenv", F_OK) == 0 ||
         std::getenv("KUBERNETES_SERVICE_HOST") != nullptr || std::getenv("container") != nullptr;
}

bool is_loopback(const std::string& host) {
  return host == "localhost" || host == "::1" || host.starts_with("127.");
}

void announce(const std::string& name, const std::string& url) {
  const std::string text = fmt::format(
      "Serving {0} at {1}\n"
      "  OpenAI clients: base_url=\"{1}/v1\", with any API key\n"
      "  Try: curl {1}/v1/chat/completions -H 'Content-Type: application/json' \\\n"
      "         -d '{{\"messages\": [{{\"role\": \"user\", \"content\": \"Hello\"}}]}}'\n"
      "  Memory: curl {1}/memory\n"
      "  Press Ctrl+C to stop.\n",
      name, url);
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

}  // namespace

int execute(ServeOptions options) {
  std::signal(SIGPIPE, SIG_IGN);  // a log reader that leaves must not take the server with it
  if (options.served_names.empty()) options.served_names = {options.model.engine.model};

  const Interrupts interrupts;
  // The server is created first, to take the port, and declared last, to end first.
  std::unique_ptr<Runtime> runtime;
  std::unique_ptr<Engine> engine;
  Server server(options.server);
  runtime = std::make_unique<Runtime>(options.model.runtime);
  engine = load_unless_interrupted(*runtime, std::move(options.model.engine), interrupts);

  if (!interrupts.pending()) {
    server.start(*runtime, *engine, options.served_names);
    if (is_loopback(options.server.host) && is_in_container()) {
      log_warning("this is a container: a published port reaches it only with --host 0.0.0.0");
    }
    announce(options.served_names[0], server.url());
    interrupts.wait();
  }
  log_info("Stopping");
  return 0;
}

}  // namespace plimsoll
