#include "python/hosted_engine.h"

#include <sys/eventfd.h>

#include <cerrno>
#include <cstring>

#include "memory/host_memory.h"

namespace plimsoll {

HostedEngine::HostedEngine(RuntimeOptions runtime, EngineOptions options) {
  Parts& parts = parts_.get();
  runtime.is_embedded = true;
  options.source.is_cancelled = [&parts] { return parts.is_closed.load(); };
  parts.loading = std::async(std::launch::async, [&parts, runtime, options = std::move(options)] {
    parts.runtime = std::make_unique<Runtime>(runtime);
    parts.engine = std::make_unique<Engine>(*parts.runtime, options);
  });
}

void HostedEngine::close() {
  if (parts_.is_inherited()) return;
  Parts& parts = parts_.get();
  parts.is_closed = true;
  const std::lock_guard lock(parts.mutex);
  parts.loading.wait();
  if (!parts.runtime) return;
  // Deferred only when no thread can be started.
  std::async(std::launch::async | std::launch::deferred, [&parts] {
    parts.engine.reset();
    parts.runtime.reset();
  }).wait();
  trim_heap();
}

std::shared_lock<std::shared_mutex> HostedEngine::lock_if_open() const {
  Parts& parts = parts_.get();
  // Asking first keeps a stream of callers from starving close().
  if (!parts.is_closed) {
    std::shared_lock lock(parts.mutex);
    if (!parts.is_closed) return lock;
  }
  throw ClosedError("this engine has been closed; create a new one");
}

Channel::Parts::Parts() : descriptor(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (descriptor < 0) {
    fail(ErrorKind::kUnavailable, "cannot open an event descriptor: {}", std::strerror(errno));
  }
}

void Channel::Parts::close() {
  generations.clear();  // first: until then the step thread may write to the descriptor
  if (descriptor >= 0) ::close(std::exchange(descriptor, -1));
}

const Generation& Channel::submit(const HostedEngine& engine, int64_t key, Request request) {
  Parts& parts = parts_.get();
  const auto announce = [&parts, key] {
    const std::lock_guard lock(parts.mutex);
    parts.keys_with_news.push_back(key);
    if (parts.keys_with_news.size() == 1) ::eventfd_write(parts.descriptor, 1);
  };
  engine.use([&](Engine& open, Runtime&) {
    parts.generations.emplace(key, open.submit(std::move(request), announce));
  });
  return parts.generations.at(key);
}

std::vector<std::pair<int64_t, GenerationOutput>> Channel::take() {
  Parts& parts = parts_.get();
  std::vector<int64_t> keys;
  {
    const std::lock_guard lock(parts.mutex);
    eventfd_t count = 0;
    ::eventfd_read(parts.descriptor, &count);
    keys.swap(parts.keys_with_news);
  }
  std::vector<std::pair<int64_t, GenerationOutput>> news;
  for (const int64_t key : keys) {
    const auto found = parts.generations.find(key);
    if (found == parts.generations.end()) continue;
    if (news.emplace_back(key, found->second.take()).second.finished) {
      parts.generations.erase(found);
    }
  }
  return news;
}

void Channel::cancel(int64_t key) {
  if (!parts_.is_inherited()) parts_.get().generations.erase(key);
}

void Channel::close() {
  if (!parts_.is_inherited()) parts_.get().close();
}

}  // namespace plimsoll
