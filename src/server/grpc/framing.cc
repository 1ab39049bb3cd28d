#include "server/grpc/framing.h"

#include <array>
#include <new>
#include <utility>
#include <vector>

#include "base/log.h"
#include "server/http/request_reader.h"

namespace plimsoll::grpc {
namespace {

constexpr uint32_t kMostStreams = 128;
// What comes is charged or dropped at once, so a window bounds only a stream's backlog.
constexpr int32_t kStreamWindowBytes = 4 * kMiB;
constexpr int32_t kConnectionWindowBytes = 32 * kMiB;

using Fields = std::vector<std::pair<std::string_view, std::string>>;

std::string_view text_of(const uint8_t* bytes, size_t count) {
  return {reinterpret_cast<const char*>(bytes), count};
}

// The library copies what these point to.
std::vector<nghttp2_nv> pairs_of(const Fields& fields) {
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  };
  std::vector<nghttp2_nv> pairs;
  for (const auto& [name, value] : fields) {
    pairs.push_back({bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE});
  }
  return pairs;
}

Fields head_fields(std::string_view http_status) {
  return {{":status", std::string(http_status)},
          {"content-type", "application/grpc"},
          {"grpc-accept-encoding", "identity,deflate,gzip"}};
}

void add_status(const Status& status, Fields& fields) {
  fields.emplace_back("grpc-status", std::to_string(static_cast<int>(status.code)));
  if (!status.is_ok()) fields.emplace_back("grpc-message", percent_encoded(status.message));
}

// Its other errors concern one stream that has closed meanwhile.
void check(int result) {
  if (result < 0 && nghttp2_is_fatal(result) != 0) {
    fail(ErrorKind::kOverloaded, "HTTP/2: {}", nghttp2_strerror(result));
  }
}

bool opens_call(const nghttp2_frame& frame) {
  return frame.hd.type == NGHTTP2_HEADERS && frame.headers.cat == NGHTTP2_HCAT_REQUEST;
}

bool ends_stream(const nghttp2_frame& frame) {
  return (frame.hd.type == NGHTTP2_HEADERS || frame.hd.type == NGHTTP2_DATA) &&
         (frame.hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
}

}  // namespace

struct Framing::Callbacks {
  // No exception may pass through the library.
  template <typename Work>
  static auto guarded(void* self, Work work) -> decltype(work(std::declval<Framing&>())) {
    try {
      return work(*static_cast<Framing*>(self));
    } catch (const std::exception& error) {
      log_debug("a gRPC connection is dropped: {}", error.what());
      return NGHTTP2_ERR_CALLBACK_FAILURE;
    }
  }

  static int begin_head(nghttp2_session*, const nghttp2_frame* frame, void* self) {
    return guarded(self, [&](Framing& framing) {
      if (!opens_call(*frame)) return 0;
      framing.head_ = {.is_from_loopback = framing.is_from_loopback_};
      framing.head_bytes_ = 0;
      framing.owing_since_ = Clock::now();
      return 0;
    });
  }

  static int header(nghttp2_session*, const nghttp2_frame* frame, const uint8_t* name,
                    size_t name_bytes, const uint8_t* value, size_t value_bytes, uint8_t,
                    void* self) {
    return guarded(self, [&](Framing& framing) {
      if (opens_call(*frame))
        framing.add_header(text_of(name, name_bytes), text_of(value, value_bytes));
      return 0;
    });
  }

  static int frame_received(nghttp2_session*, const nghttp2_frame* frame, void* self) {
    return guarded(self, [&](Framing& framing) {
      framing.on_frame(*frame);
      return 0;
    });
  }

  static int frame_rejected(nghttp2_session*, const nghttp2_frame* frame, int, void* self) {
    if (opens_call(*frame)) static_cast<Framing*>(self)->owing_since_.reset();
    return 0;
  }

  static int data_received(nghttp2_session* session, uint8_t, int32_t id, const uint8_t* bytes,
                           size_t count, void* self) {
    return guarded(self, [&](Framing& framing) {
      if (Call* const call = framing.call_of(id)) call->receive(text_of(bytes, count));
      check(nghttp2_session_consume_connection(session, count));
      return 0;
    });
  }

  static ssize_t measure_data(nghttp2_session*, int32_t id, uint8_t*, size_t most_bytes,
                              uint32_t* flags, nghttp2_data_source*, void* self) {
    return guarded(
        self, [&](Framing& framing) { return framing.next_data_bytes(id, most_bytes, *flags); });
  }

  static int send_data(nghttp2_session*, nghttp2_frame* frame, const uint8_t* head, size_t bytes,
                       nghttp2_data_source*, void* self) {
    return guarded(self, [&](Framing& framing) {
      Outbox& outbox = *framing.outbox_;
      outbox.copy(text_of(head, Outbox::kFrameHeadBytes));
      framing.streams_.at(frame->hd.stream_id).call->send(static_cast<int64_t>(bytes), outbox);
      return outbox.is_full() ? int{NGHTTP2_ERR_PAUSE} : 0;
    });
  }

  // A client that has its status need not send the rest.
  static int frame_sent(nghttp2_session* session, const nghttp2_frame* frame, void*) {
    const int32_t id = frame->hd.stream_id;
    if (!ends_stream(*frame) || nghttp2_session_get_stream_remote_close(session, id) != 0) return 0;
    return nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, id, NGHTTP2_NO_ERROR);
  }

  static int stream_closed(nghttp2_session*, int32_t id, uint32_t, void* self) {
    static_cast<Framing*>(self)->streams_.erase(id);
    return 0;
  }

  static nghttp2_session* open_session(Framing& framing) {
    nghttp2_session_callbacks* table = nullptr;
    nghttp2_option* option = nullptr;
    nghttp2_session* session = nullptr;
    if (nghttp2_session_callbacks_new(&table) == 0 && nghttp2_option_new(&option) == 0) {
      nghttp2_session_callbacks_set_on_begin_headers_callback(table, begin_head);
      nghttp2_session_callbacks_set_on_header_callback(table, header);
      nghttp2_session_callbacks_set_on_frame_recv_callback(table, frame_received);
      nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(table, frame_rejected);
      nghttp2_session_callbacks_set_on_data_chunk_recv_callback(table, data_received);
      nghttp2_session_callbacks_set_send_data_callback(table, send_data);
      nghttp2_session_callbacks_set_on_frame_send_callback(table, frame_sent);
      nghttp2_session_callbacks_set_on_stream_close_callback(table, stream_closed);
      nghttp2_option_set_no_auto_window_update(option, 1);
      nghttp2_option_set_no_closed_streams(option, 1);
      nghttp2_mem heap = framing.heap_.functions();
      if (nghttp2_session_server_new3(&session, table, &framing, option, &heap) != 0)
        session = nullptr;
    }
    nghttp2_option_del(option);
    nghttp2_session_callbacks_del(table);
    if (session == nullptr) throw std::bad_alloc();
    return session;
  }
};

Framing::Framing(Service& service, bool is_from_loopback, http::Waker wake)
    : service_(service),
      is_from_loopback_(is_from_loopback),
      wake_(std::move(wake)),
      heap_(service),
      session_(Callbacks::open_session(*this), nghttp2_session_del) {
  const auto settings = std::to_array<nghttp2_settings_entry>({
      {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, kMostStreams},
      {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kStreamWindowBytes},
      {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, http::kMaxHeadBytes},
  });
  check(nghttp2_submit_settings(session(), NGHTTP2_FLAG_NONE, settings.data(), settings.size()));
  check(nghttp2_session_set_local_window_size(session(), NGHTTP2_FLAG_NONE, 0,
                                              kConnectionWindowBytes));
}

Framing::Intake Framing::receive(std::string_view bytes) {
  const ssize_t result = nghttp2_session_mem_recv(
      session(), reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  if (result == NGHTTP2_ERR_BAD_CLIENT_MAGIC) return Intake::kNotHttp2;
  return result < 0 ? Intake::kBroken : Intake::kTaken;
}

void Framing::add_header(std::string_view name, std::string_view value) {
  head_bytes_ += std::ssize(name) + std::ssize(value) + 2;
  if (head_bytes_ > http::kMaxHeadBytes) return;
  if (name == ":path") {
    head_.path = value;
  } else if (name == ":method") {
    head_.method = value;
  } else if (name == ":authority" || !name.starts_with(':')) {
    head_.header_lines.append(name.starts_with(':') ? "host" : name).append(":").append(value) +=
        '\n';
  }
}

void Framing::on_frame(const nghttp2_frame& frame) {
  owing_since_.reset();
  if (opens_call(frame)) open_call(frame.hd.stream_id);
  if (!ends_stream(frame)) return;
  if (Call* const call = call_of(frame.hd.stream_id)) call->end_input();
}

void Framing::open_call(int32_t id) {
  const http::Request head = std::exchange(head_, {});
  if (head_bytes_ > http::kMaxHeadBytes) {
    return refuse(id,
                  {Code::kResourceExhausted, fmt::format("the call's metadata take more than {}",
                                                         format_byte_size(http::kMaxHeadBytes))});
  }
  const std::string_view type = head.header("content-type").value_or("");
  if (head.method != "POST" || (type != "application/grpc" && type != "application/grpc+proto")) {
    return refuse(id, {Code::kInternal, "this port takes only gRPC, with protobuf messages"},
                  head.method == "POST" ? "415" : "405");
  }
  try {
    const bool is_prepaid = !streams_.contains(prepaid_id_);
    auto call = std::make_unique<Call>(service_, head, wake_, is_prepaid);
    streams_[id].call = std::move(call);
    if (is_prepaid) prepaid_id_ = id;
  } catch (const std::exception& error) {
    refuse(id, status_of(error));
  }
}

void Framing::refuse(int32_t id, const Status& status, std::string_view http_status) {
  Fields fields = head_fields(http_status);
  add_status(status, fields);
  check(nghttp2_submit_response(session(), id, pairs_of(fields).data(), fields.size(), nullptr));
}

void Framing::begin_reply(int32_t id) {
  const Fields fields = head_fields("200");
  const nghttp2_data_provider provider{.read_callback = Callbacks::measure_data};
  check(nghttp2_submit_response(session(), id, pairs_of(fields).data(), fields.size(), &provider));
}

void Framing::advance_calls(Clock::time_point now) {
  for (auto at = streams_.begin(); at != streams_.end();) {
    auto& [id, stream] = *at;
    Call& call = *stream.call;
    call.advance(now);
    if (const size_t bytes = call.take_credit(); bytes > 0) {
      check(nghttp2_session_consume_stream(session(), id, bytes));
    }
    bool is_done = true;
    if (call.must_be_reset()) {
      check(nghttp2_submit_rst_stream(session(), NGHTTP2_FLAG_NONE, id, NGHTTP2_CANCEL));
    } else if (!stream.has_head && call.status() && call.unsent_bytes() == 0) {
      refuse(id, *call.status());
    } else {
      is_done = false;
      if (call.unsent_bytes() > 0 && !std::exchange(stream.has_head, true)) {
        begin_reply(id);
      } else if (call.unsent_bytes() > 0 || call.status()) {
        check(nghttp2_session_resume_data(session(), id));
      }
    }
    at = is_done ? streams_.erase(at) : std::next(at);
  }
}

ssize_t Framing::next_data_bytes(int32_t id, size_t most_bytes, uint32_t& flags) {
  const Call* const call = call_of(id);
  if (call == nullptr) return NGHTTP2_ERR_DEFERRED;  // its reset is on the way
  const int64_t bytes = std::min(call->unsent_bytes(), static_cast<int64_t>(most_bytes));
  if (bytes > 0) flags |= NGHTTP2_DATA_FLAG_NO_COPY;
  const std::optional<Status>& status = call->status();
  if (!status || bytes < call->unsent_bytes())
    return bytes > 0 ? bytes : ssize_t{NGHTTP2_ERR_DEFERRED};
  flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
  Fields fields;
  add_status(*status, fields);
  if (!call->ignored_fields().empty()) {
    fields.emplace_back("x-plimsoll-ignored-fields", call->ignored_fields());
  }
  check(nghttp2_submit_trailer(session(), id, pairs_of(fields).data(), fields.size()));
  return bytes;
}

bool Framing::fill(Outbox& outbox) {
  outbox_ = &outbox;
  while (!outbox.is_full()) {
    const uint8_t* bytes = nullptr;
    const ssize_t count = nghttp2_session_mem_send(session(), &bytes);
    if (count <= 0) return count == 0;
    outbox.copy(text_of(bytes, count));
  }
  return true;
}

void Framing::ping() {
  check(nghttp2_submit_ping(session(), NGHTTP2_FLAG_NONE, nullptr));
}

void Framing::go_away() {
  if (std::exchange(is_going_away_, true)) return;
  check(nghttp2_submit_goaway(session(), NGHTTP2_FLAG_NONE,
                              nghttp2_session_get_last_proc_stream_id(session()), NGHTTP2_NO_ERROR,
                              nullptr, 0));
}

void Framing::end_calls(const Status& status) {
  for (auto& [id, stream] : streams_) stream.call->end(status);
}

Clock::time_point Framing::deadline() const {
  Clock::time_point earliest = Clock::time_point::max();
  for (const auto& [id, stream] : streams_) earliest = std::min(earliest, stream.call->deadline());
  return earliest;
}

int32_t Framing::last_call_id() const {
  return nghttp2_session_get_last_proc_stream_id(session());
}

bool Framing::is_over() const {
  return nghttp2_session_want_read(session()) == 0 && nghttp2_session_want_write(session()) == 0;
}

Call* Framing::call_of(int32_t id) {
  const auto found = streams_.find(id);
  return found == streams_.end() ? nullptr : found->second.call.get();
}

}  // namespace plimsoll::grpc
