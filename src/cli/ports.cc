#include "cli/ports.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "base/log.h"
#include "cli/listing.h"
#include "server/common/json_text.h"

namespace plimsoll {
namespace {

bool is_in_container() {
  return access("/.dockerenv", F_OK) == 0 || access("/run/.containerenv", F_OK) == 0 ||
         std::getenv("KUBERNETES_SERVICE_HOST") != nullptr || std::getenv("container") != nullptr;
}

bool is_loopback(const std::string& host) {
  return host == "localhost" || host == "::1" || host.starts_with("127.");
}

std::unique_ptr<Server> take_http_ports(const ServerOptions& options) {
  try {
    return std::make_unique<Server>(options);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnavailable || !options.unix_socket.empty() ||
        !options.serves_http) {
      throw;
    }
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

}  // namespace

Ports::Ports(const ServeOptions& options)
    : options_(options), http_(take_http_ports(options.server)) {
  if (options.grpc_endpoint) {
    grpc_ = std::make_unique<grpc::GrpcServer>(*options.grpc_endpoint, options.grpc);
  }
}

std::string Ports::url() const {
  return options_.server.serves_http ? http_->url() : "grpc://" + grpc_->address();
}

void Ports::start(const Tenants& tenants) {
  for (const NamedModel& model : tenants.models) {
    if (model.engine != nullptr) model_names_.push_back(model.names.front());
  }
  http_->start(tenants);
  if (grpc_) grpc_->start(*tenants.repository);
  const ServerOptions& server = options_.server;
  const bool has_local_port = server.serves_http
                                  ? server.unix_socket.empty() && is_loopback(server.host)
                                  : is_loopback(options_.grpc_endpoint.value().host);
  if (has_local_port && is_in_container()) {
    log_warning("this is a container: a published port reaches it only with --host 0.0.0.0");
  }
}

std::string Ports::curl_command() const {
  const ServerOptions& server = options_.server;
  return fmt::format(
      "curl {}{}",
      server.unix_socket.empty() ? "" : fmt::format("--unix-socket {} ", server.unix_socket),
      server.api_keys.empty() ? "" : "-H \"Authorization: Bearer $KEY\" ");
}

std::string Ports::http_url() const {
  return options_.server.unix_socket.empty() ? http_->url() : "http://localhost";
}

std::string Ports::model_advice() const {
  const bool is_one_of_several = !options_.further_models.empty();
  const std::string name = json_string(model_names_.front());
  const bool has_key = !options_.server.api_keys.empty();
  std::string text = fmt::format(
      "  {}{}/v1/chat/completions -H 'Content-Type: application/json' \\\n"
      "    -d '{{{}\"messages\": [{{\"role\": \"user\", \"content\": \"Hello\"}}]}}'\n",
      curl_command(), http_url(), is_one_of_several ? fmt::format("\"model\": {}, ", name) : "");
  if (!options_.server.unix_socket.empty()) return text;
  return text + fmt::format(
                    "  OpenAI clients: base_url=\"{0}/v1\", with {1} API key\n"
                    "  Python: llm = plimsoll.LLM.connect(\"{0}\"{2}{3})\n",
                    http_url(), has_key ? "your" : "any", has_key ? ", api_key=YOUR_KEY" : "",
                    is_one_of_several ? ", model=" + name : "");
}

std::string Ports::repository_advice() const {
  std::string text;
  if (options_.server.serves_http) {
    text += fmt::format("  {}-X POST {}/v2/repository/index\n", curl_command(), http_url());
  }
  if (grpc_) text += fmt::format("  gRPC: {}\n", grpc_->address());
  if (options_.server.metrics_endpoint)
    text += fmt::format("  Metrics: {}\n", http_->metrics_url());
  return text;
}

void Ports::announce() const {
  const bool has_model = options_.has_model();
  const bool has_repository = options_.has_repository();
  std::string text = fmt::format(
      "Serving {}{}{} at {}\n"
      "It keeps running, and keeps the model{} loaded, until you stop it. From another terminal:\n",
      fmt::join(model_names_, ", "), has_model && has_repository ? " and " : "",
      options_.repository_name(), url(), has_repository || model_names_.size() > 1 ? "s" : "");
  if (has_model) text += model_advice();
  if (has_repository) text += repository_advice();
  if (options_.server.serves_http && options_.server.unix_socket.empty()) {
    text += fmt::format("  Status page: {}/\n", http_url());
  }
  text += "  Memory: `plimsoll ps` shows it";
  if (options_.server.serves_http) {
    text += fmt::format(", and `{}-X POST {}/sleep` gives it back", curl_command(), http_url());
  }
  text += fmt::format("\nTo stop it, press Ctrl+C here or run `plimsoll stop {}`.\n",
                      address_of({.url = url()}).value_or(""));
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

int Ports::open_request_count() const {
  return http_->open_request_count() + (grpc_ ? grpc_->open_request_count() : 0);
}

void Ports::drain() {
  using Clock = std::chrono::steady_clock;
  const double timeout_seconds = options_.shutdown_timeout_seconds;
  if (grpc_) grpc_->start_draining();
  http_->start_draining();
  if (const int count = open_request_count(); count > 0) {
    log_info("Draining: waiting up to {} s for open requests ({}); Ctrl+C ends them at once",
             timeout_seconds, count);
  }
  const auto deadline = Clock::now() + std::chrono::duration<double>(timeout_seconds);
  while (open_request_count() > 0 && Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  if (const int count = open_request_count(); count > 0) {
    log_warning("the requests still open after --shutdown-timeout {} end with an error ({})",
                timeout_seconds, count);
  }
}

}  // namespace plimsoll
