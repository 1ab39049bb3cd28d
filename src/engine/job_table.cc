#include "engine/job_table.h"

namespace plimsoll {

void JobTable::hold(const std::shared_ptr<Job>& job) {
  RequestMeter meter(stats_, job->arrival(), job->prompt_tokens(), job->choice_count());
  if (!entries_.emplace(job->first_id(), Entry{job, std::move(meter)}).second) return;
  held_sequences_ += job->choice_count();
  ++held_count_;
}

void JobTable::start_held() {
  for (auto entry = entries_.rbegin(); held_count_ > 0; ++entry, --held_count_) {
    entry->second.job->start(scheduler_);
    entry->second.start_time = Clock::now();
  }
  held_sequences_ = 0;
}

void JobTable::accept(const Outcome& outcome, const StepTimes& times) {
  const auto entry = find(outcome.id);
  if (entry == entries_.end()) return;  // an earlier outcome of this step failed the whole job
  RequestMeter& meter = entry->second.meter;
  const auto index = static_cast<int>(outcome.id - entry->first);
  meter.record_step(index, outcome, times);
  if (const std::optional<FinishReason> reason = entry->second.job->accept(outcome, scheduler_)) {
    meter.record_finish(index,
                        reason == FinishReason::kLength ? RequestEnd::kLength : RequestEnd::kStop);
  }
  if (!entry->second.job->is_done()) return;
  meter.record_failure(RequestEnd::kError);
  erase(entry);
}

void JobTable::accept_mask(const Inbox::MaskNews& news) {
  if (news.error) {
    fail(news.id, *news.error);
  } else if (const auto entry = find(news.id); entry != entries_.end()) {
    entry->second.job->accept_mask(news, scheduler_);
  }
}

JobTable::Clock::time_point JobTable::start_time(SequenceId id) {
  return *find(id)->second.start_time;
}

void JobTable::fail(SequenceId id, const Error& error, RequestEnd end) {
  const auto entry = find(id);
  if (entry == entries_.end()) return;
  entry->second.job->fail(error, entry->second.start_time ? &scheduler_ : nullptr);
  entry->second.meter.record_failure(end);
  erase(entry);
}

void JobTable::fail_all(const Error& error, RequestEnd end) {
  while (!entries_.empty()) fail(entries_.begin()->first, error, end);
}

void JobTable::abandon_all(const Error& error) {
  while (!entries_.empty()) {
    Entry& entry = entries_.begin()->second;
    entry.job->fail(error, nullptr);
    entry.meter.record_failure(RequestEnd::kError);
    erase(entries_.begin());
  }
  held_count_ = held_sequences_ = 0;
}

JobTable::Entries::iterator JobTable::find(SequenceId id) {
  auto entry = entries_.upper_bound(id);
  if (entry == entries_.begin()) return entries_.end();
  --entry;
  return id < entry->first + entry->second.job->choice_count() ? entry : entries_.end();
}

void JobTable::erase(Entries::iterator entry) {
  if (!entry->second.start_time) {
    --held_count_;
    held_sequences_ -= entry->second.job->choice_count();
  }
  entries_.erase(entry);
}

}  // namespace plimsoll
