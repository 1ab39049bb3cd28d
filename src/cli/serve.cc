#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <thread>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/listing.h"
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

std::unique_ptr<Server> take_port(const ServerOptions& options) {
  try {
    return std::make_unique<Server>(options);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnavailable || !options.unix_socket.empty()) throw;
    for (const Neighbour& neighbour : list_neighbours()) {
      if (port_of(neighbour.listing) != options.port) continue;
      fail(ErrorKind::kUnavailable,
           "port {0} is in use by your own server of {1} (pid {2}, {3})\n"
           "  call it at {4}, end it with `plimsoll stop {0}`, or choose another --port",
           options.port, neighbour.listing.model, neighbour.listing.pid, neighbour.listing.state,
           neighbour.listing.url);
    }
    throw;
  }
}

void announce(const std::string& name, const Server& server, const ServerOptions& options) {
  const bool has_key = !options.api_keys.empty();
  const bool has_port = options.unix_socket.empty();
  const std::string url = has_port ? server.url() : "http://localhost";
  const std::string curl = fmt::format(
      "curl {}{}", has_port ? "" : fmt::format("--unix-socket {} ", options.unix_socket),
      has_key ? "-H \"Authorization: Bearer $KEY\" " : "");
  std::string text = fmt::format(
      "Serving {0} at {1}\n"
      "It keeps running, and keeps the model loaded, until you stop it. From another terminal:\n"
      "  {2}{3}/v1/chat/completions -H 'Content-Type: application/json' \\\n"
      "    -d '{{\"messages\": [{{\"role\": \"user\", \"content\": \"Hello\"}}]}}'\n",
      name, server.url(), curl, url);
  if (has_port) {
    text += fmt::format("  OpenAI clients: base_url=\"{}/v1\", with {} API key\n", url,
                        has_key ? "your" : "any");
    text += fmt::format("  Python: llm = plimsoll.LLM.connect(\"{}\"{})\n", url,
                        has_key ? ", api_key=YOUR_KEY" : "");
  }
  text += fmt::format(
      "  Memory: `plimsoll ps` shows it, and `{}-X POST {}/sleep` gives it back\n"
      "To stop it, press Ctrl+C here or run `plimsoll stop {}`.\n",
      curl, url, has_port ? std::to_string(server.port()) : server.url());
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

void drain(Server& server, double timeout_seconds) {
  using Clock = std::chrono::steady_clock;
  server.start_draining();
  if (const int count = server.open_request_count(); count > 0) {
    log_info("Draining: waiting up to {} s for open requests ({}); Ctrl+C ends them at once",
             timeout_seconds, count);
  }
  const auto deadline = Clock::now() + std::chrono::duration<double>(timeout_seconds);
  while (server.open_request_count() > 0 && Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  if (const int count = server.open_request_count(); count > 0) {
    log_warning("the requests still open after --shutdown-timeout {} end with an error ({})",
                timeout_seconds, count);
  }
}

}  // namespace

int execute(ServeOptions options) {
  std::signal(SIGPIPE, SIG_IGN);  // a log reader that leaves must not take the server with it
  if (options.served_names.empty()) options.served_names = {options.model.engine.model};

  Interrupts interrupts;
  // The server is created first, to take the port, and declared last, to end first.
  std::unique_ptr<Runtime> runtime;
  std::unique_ptr<Engine> engine;
  const std::unique_ptr<Server> server = take_port(options.server);
  options.model.engine.url = server->url();
  options.model.engine.on_stop_request = [&interrupts] { interrupts.request_stop(); };
  runtime = std::make_unique<Runtime>(options.model.runtime);
  engine = load_unless_interrupted(*runtime, std::move(options.model.engine), interrupts);

  if (!interrupts.pending()) {
    server->start(*runtime, *engine, options.served_names);
    if (options.server.unix_socket.empty() && is_loopback(options.server.host) &&
        is_in_container()) {
      log_warning("this is a container: a published port reaches it only with --host 0.0.0.0");
    }
    announce(options.served_names[0], *server, options.server);
    interrupts.wait();
    if (!interrupts.is_ctrl_c()) drain(*server, options.shutdown_timeout_seconds);
  }
  log_info("Stopping");
  return 0;
}

}  // namespace plimsoll
