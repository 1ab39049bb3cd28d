#include "server/grpc/call.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/log.h"
#include "base/seconds.h"
#include "server/grpc/methods.h"

namespace plimsoll::grpc {
namespace {

constexpr size_t kMostRunningInStream = 32;
constexpr int64_t kExchangeBytes = 4 * kKiB;
constexpr int64_t kLeastBytesPerSecond = 16 * kKiB;

Reservation charge_call(const Service& service, const Method& method, bool is_prepaid) {
  const bool is_stream = method.kind == MethodKind::kInferStream;
  const int64_t bytes = (is_prepaid ? 0 : Call::kUnaryBytes) +
                        (is_stream ? int64_t{kMostRunningInStream} * kExchangeBytes : 0);
  return bytes > 0 ? service.charge(bytes, "a call") : Reservation();
}

// "100m" is a tenth of a second.
Clock::time_point deadline_of(const http::Request& head, Clock::time_point now) {
  constexpr std::string_view kUnits = "HMSmun";
  constexpr double kUnitSeconds[] = {3600, 60, 1, 1e-3, 1e-6, 1e-9};
  constexpr double kLongestSeconds = 1e8;
  const std::optional<std::string_view> text = head.header("grpc-timeout");
  if (!text) return Clock::time_point::max();
  uint64_t count = 0;
  const auto [end, problem] = std::from_chars(text->data(), text->data() + text->size(), count);
  const bool has_one_letter = problem == std::errc() && end + 1 == text->data() + text->size();
  const size_t unit = has_one_letter ? kUnits.find(*end) : std::string_view::npos;
  if (unit == std::string_view::npos) fail_input("grpc-timeout is not a number with a unit");
  const double seconds = std::min(static_cast<double>(count) * kUnitSeconds[unit], kLongestSeconds);
  return now + std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

std::string prefix_of(int64_t message_bytes) {
  std::string prefix(kPrefixBytes, '\0');
  for (size_t at = kPrefixBytes - 1; at > 0; --at, message_bytes >>= 8) {
    prefix[at] = static_cast<char>(message_bytes);
  }
  return prefix;
}

}  // namespace

Call::Call(Service& service, const http::Request& head, http::Waker wake, bool is_prepaid)
    : service_(service),
      method_(service.admit_call(head)),
      charge_(charge_call(service, method_, is_prepaid)),
      wake_(std::move(wake)),
      deadline_(deadline_of(head, start_)),
      encoding_(head.header("grpc-encoding").value_or("identity").substr(0, 40)),
      ends_on_error_(!is_stream() || head.header("triton_grpc_error") == "true") {
  reader_.emplace(
      [this](int64_t bytes, bool is_compressed) { return admit(bytes, is_compressed); });
}

Call::~Call() {
  if (!service_.options.logs_requests || method_.kind == MethodKind::kProbe) return;
  const bool has_left = !status_ || unsent_bytes_ > 0;
  log_info("gRPC {} status {} in {:.3f} s, {} in{}", method_.name(),
           static_cast<int>(has_left ? Code::kCancelled : status_->code), seconds_since(start_),
           message_count_ == 1 ? "1 message" : fmt::format("{} messages", message_count_),
           has_left ? "; the client left" : "");
}

Reservation Call::admit(int64_t bytes, bool is_compressed) {
  if (++message_count_ > 1 && !is_stream()) {
    throw Failure(Code::kUnimplemented, fmt::format("{} takes only one message", method_.name()));
  }
  if (is_compressed && encoding_ != "gzip" && encoding_ != "deflate") {
    throw Failure(
        encoding_ == "identity" ? Code::kInternal : Code::kUnimplemented,
        fmt::format("the message is compressed with the grpc-encoding '{}'; use gzip or deflate",
                    encoding_));
  }
  return service_.admit_message(method_, bytes);
}

void Call::receive(std::string_view bytes) {
  credit_bytes_ += bytes.size();
  last_received_ = Clock::now();
  try {
    while (reader_ && !bytes.empty()) {
      if (!reader_->is_within_message()) message_start_ = last_received_;
      if (std::optional<Message> message = reader_->feed(bytes)) queue(std::move(*message));
    }
  } catch (const std::exception& error) {
    end(status_of(error));
  }
}

void Call::queue(Message message) {
  if (!message.refusal.is_ok()) {
    if (!is_stream()) return end(std::move(message.refusal));
    if (!backlog_.empty() && !backlog_.back().message.refusal.is_ok()) {
      ++backlog_.back().count;
      return;
    }
  }
  backlog_.push_back({std::move(message)});
}

void Call::end_input() {
  if (!reader_) return;
  if (reader_->is_within_message())
    return end({Code::kInternal, "the request ends within a message"});
  if (message_count_ == 0 && !is_stream())
    return end({Code::kUnimplemented, "the call has no message"});
  reader_.reset();
}

void Call::end(Status status) {
  if (status_) return;
  status_ = std::move(status);
  if (!sending_) last_sent_ = Clock::now();
  reader_.reset();
  backlog_.clear();
  exchanges_.clear();
}

void Call::advance(Clock::time_point now) {
  if (now >= write_deadline() || (now >= deadline_ && sending_)) {
    must_be_reset_ = true;
  } else if (now >= deadline_) {
    end({Code::kDeadlineExceeded, "the call's deadline has passed"});
  } else if (now >= read_deadline()) {
    end({Code::kDeadlineExceeded, "the request came too slowly"});
  }
  start_waiting();
  for (Exchange& exchange : exchanges_) exchange.poll();
  if (!sending_ && !exchanges_.empty() && exchanges_.front().is_finished()) take_answer();
  if (!reader_ && backlog_.empty() && exchanges_.empty()) end({});
}

void Call::start_waiting() {
  if (reader_ && !is_stream()) return;
  while (!backlog_.empty() && exchanges_.size() < kMostRunningInStream) {
    Waiting& next = backlog_.front();
    Exchange& exchange = exchanges_.emplace_back(wake_);
    exchange.status = next.message.refusal;
    if (exchange.status.is_ok()) {
      exchange.run([&](Exchange& own) { service_.start(method_, std::move(next.message), own); });
    }
    if (--next.count == 0) backlog_.pop_front();
    // The client was held back until now.
    if (backlog_.empty()) message_start_ = last_received_ = Clock::now();
  }
}

void Call::take_answer() {
  Exchange& exchange = exchanges_.front();
  if (!exchange.ignored_fields.empty()) ignored_fields_ = exchange.ignored_fields;
  if (!exchange.status.is_ok() && ends_on_error_) return end(exchange.status);
  sending_ = exchange.status.is_ok() ? std::move(exchange.answer) : stream_error_answer(exchange);
  sending_->keep(std::move(exchange.entry));
  exchanges_.pop_front();
  sending_->prepend_text(prefix_of(sending_->bytes()));
  unsent_bytes_ = sending_->bytes();
  piece_index_ = piece_offset_ = 0;
  last_sent_ = Clock::now();
}

void Call::send(int64_t bytes, Outbox& outbox) {
  outbox.keep(sending_);
  unsent_bytes_ -= bytes;
  while (bytes > 0) {
    const std::string_view piece = sending_->pieces()[piece_index_];
    const std::string_view part = piece.substr(piece_offset_, bytes);
    outbox.refer_to(part);
    bytes -= std::ssize(part);
    piece_offset_ += part.size();
    if (piece_offset_ < piece.size()) break;
    ++piece_index_;
    piece_offset_ = 0;
  }
  if (unsent_bytes_ == 0) sending_.reset();
  last_sent_ = Clock::now();
}

size_t Call::take_credit() {
  return is_stream() && !backlog_.empty() ? 0 : std::exchange(credit_bytes_, 0);
}

Clock::time_point Call::read_deadline() const {
  const bool is_due =
      reader_ && (!is_stream() || (reader_->is_within_message() && backlog_.empty()));
  if (!is_due) return Clock::time_point::max();
  const std::chrono::milliseconds earned(reader_->held_bytes() * 1000 / kLeastBytesPerSecond);
  // A message that is skipped holds nothing, so any pace will do.
  const Clock::time_point paced =
      reader_->held_bytes() > 0 ? message_start_ + earned : last_received_;
  return std::min(last_received_, paced) + service_.options.peer_timeout;
}

Clock::time_point Call::write_deadline() const {
  return sending_ || status_ ? last_sent_ + service_.options.peer_timeout
                             : Clock::time_point::max();
}

Clock::time_point Call::deadline() const {
  const bool can_expire = sending_ || !status_;
  return std::min(
      {can_expire ? deadline_ : Clock::time_point::max(), read_deadline(), write_deadline()});
}

}  // namespace plimsoll::grpc
