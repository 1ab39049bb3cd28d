#include "device/cuda/communicators.h"

#include <array>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "device/cuda/find_function.h"

namespace plimsoll::gpu {
namespace {

// The little of NCCL's C interface that is used, since its header comes only with its 200 MB.
using Communicator = struct OpaqueCommunicator*;
using Status = int;
struct MeetingId {
  std::array<char, 128> bytes;
};
enum class ValueType : int { kFloat = 7, kBf16 = 9 };
enum class Reduction : int { kSum = 0 };

// Left alone, NCCL takes from half a GiB to several, as the machine's links suggest. These hold it
// near the plan's allowance. What the user has set wins, and is measured like the rest.
void bound_nccl() {
  constexpr std::pair<const char*, const char*> kSettings[] =
      {
          {"NCCL_ALGO", "Ring"},           {"NCCL_MAX_NCHANNELS", "8"},
          {"NCCL_MAX_P2P_NCHANNELS", "4"}, {"NCCL_NVLS_ENABLE", "0"},
          {"NCCL_GRAPH_REGISTER", "0"},  // scratch is unmapped under the graphs
          {"NCCL_RAS_ENABLE", "0"},      // it would listen on a fixed port
          {"NCCL_SOCKET_IFNAME", "lo"},  // a replica never leaves its machine
          {"NCCL_IB_DISABLE", "1"},
      };
  for (const auto& [name, value] : kSettings) ::setenv(name, value, 0);
}

struct Library {
  Library() {
    bound_nccl();
    void* const handle = ::dlopen("libnccl.so.2", RTLD_LAZY);
    if (handle != nullptr && find_function(handle, "ncclGetUniqueId", make_id) &&
        find_function(handle, "ncclCommInitRank", join) &&
        find_function(handle, "ncclCommSplit", split) &&
        find_function(handle, "ncclAllReduce", reduce) &&
        find_function(handle, "ncclAllGather", gather) && find_function(handle, "ncclSend", send) &&
        find_function(handle, "ncclRecv", receive) &&
        find_function(handle, "ncclGetErrorString", describe) &&
        find_function(handle, "ncclGetLastError", describe_last)) {
      return;
    }
    fail(ErrorKind::kNotFound,
         "several GPUs need libnccl.so.2, of version 2.18 or later\n"
         "  run `pip install 'plimsoll-llm[cuda]'`, or put NCCL on LD_LIBRARY_PATH");
  }

  void check(Status status, const char* doing) const {
    if (status == 0) return;
    fail(ErrorKind::kInternal, "NCCL failed while {}: {}\n  {}", doing, describe(status),
         describe_last(nullptr));
  }

  Status (*make_id)(MeetingId*) = nullptr;
  Status (*join)(Communicator*, int rank_count, MeetingId, int rank) = nullptr;
  Status (*split)(Communicator, int colour, int order, Communicator*, void* settings) = nullptr;
  Status (*reduce)(const void*, void*, size_t, ValueType, Reduction, Communicator,
                   cudaStream_t) = nullptr;
  Status (*gather)(const void*, void*, size_t, ValueType, Communicator, cudaStream_t) = nullptr;
  Status (*send)(const void*, size_t, ValueType, int peer, Communicator, cudaStream_t) = nullptr;
  Status (*receive)(void*, size_t, ValueType, int peer, Communicator, cudaStream_t) = nullptr;
  const char* (*describe)(Status) = nullptr;
  const char* (*describe_last)(Communicator) = nullptr;
};

}  // namespace

struct Communicators::Parts {
  const Library nccl;
  Communicator replica = nullptr;
  Communicator stage = nullptr;
};

std::string Communicators::open_meeting() {
  const Library nccl;
  MeetingId id{};
  nccl.check(nccl.make_id(&id), "starting");
  return {id.bytes.begin(), id.bytes.end()};
}

Communicators::Communicators(const Context& context, const Shard& shard, const std::string& meeting,
                             std::span<std::byte> scratch)
    : shard_(shard), parts_(std::make_unique<Parts>()) {
  const Library& nccl = parts_->nccl;
  const Context::Current current(context);
  MeetingId id{};
  PLIMSOLL_CHECK(meeting.size() == id.bytes.size());
  std::memcpy(id.bytes.data(), meeting.data(), meeting.size());
  nccl.check(nccl.join(&parts_->replica, shard.split.replica_ranks(), id, shard.rank),
             "joining the ranks");
  parts_->stage = parts_->replica;
  if (shard.split.tensor_ranks > 1 && shard.split.stages > 1) {
    nccl.check(nccl.split(parts_->replica, shard.stage(), shard.rank, &parts_->stage, nullptr),
               "joining a stage's ranks");
  }
  warm_up(context, scratch);
}

Communicators::~Communicators() = default;

// NCCL connects channels and loads kernels when a size first calls for them.
void Communicators::warm_up(const Context& context, std::span<std::byte> scratch) const {
  constexpr int kRowValues = 256;
  const StreamHandle stream(context);
  const Queue queue{stream.get()};
  const int parts = shard_.split.tensor_ranks;
  const int64_t third_bytes = std::ssize(scratch) / 3 / kMiB * kMiB;
  auto* const values = reinterpret_cast<Bf16*>(scratch.data());
  check(cudaMemsetAsync(values, 0, scratch.size(), queue.stream), "joining the ranks");
  for (int rows = 1; rows * kRowValues * int64_t{sizeof(float)} * parts <= third_bytes; rows *= 4) {
    const int width = rows * kRowValues;
    if (parts > 1) {
      run(queue, SumOp{values, rows, kRowValues});
      run(queue,
          JoinColumnsOp{reinterpret_cast<float*>(values), 1, width, parts,
                        reinterpret_cast<float*>(&scratch[third_bytes])},
          &scratch[2 * third_bytes]);
    }
    if (!shard_.is_first_stage()) run(queue, ReceiveOp{values, width});
    if (!shard_.is_last_stage()) run(queue, SendOp{values, width});
  }
  check(cudaStreamSynchronize(queue.stream), "joining the ranks");
}

// The hidden state is added afterwards, or each hop of the ring would round it.
void Communicators::run(const Queue& queue, const SumOp& op) const {
  const Library& nccl = parts_->nccl;
  nccl.check(nccl.reduce(op.part, op.part, int64_t{op.rows} * op.width, ValueType::kBf16,
                         Reduction::kSum, parts_->stage, queue.stream),
             "summing");
  if (op.added_to == nullptr) return;
  launch_on_rows({queue.stream}, MoveRowsOp{.from = op.part,
                                            .from_stride = op.width,
                                            .to = op.added_to,
                                            .to_stride = op.width,
                                            .rows = op.rows,
                                            .width = op.width,
                                            .adds = true});
}

void Communicators::run(const Queue& queue, const JoinColumnsOp& op, std::byte* workspace) const {
  const Library& nccl = parts_->nccl;
  const int64_t part_values = int64_t{op.rows} * op.part_width;
  auto* const gathered = op.rows == 1 ? op.whole : reinterpret_cast<float*>(workspace);
  nccl.check(
      nccl.gather(op.part, gathered, part_values, ValueType::kFloat, parts_->stage, queue.stream),
      "gathering");
  const size_t row_bytes = op.part_width * sizeof(float);
  for (int64_t part = 0; op.rows > 1 && part < op.part_count; ++part) {
    check(cudaMemcpy2DAsync(op.whole + part * op.part_width, op.part_count * row_bytes,
                            gathered + part * part_values, row_bytes, row_bytes, op.rows,
                            cudaMemcpyDeviceToDevice, queue.stream),
          "gathering");
  }
}

void Communicators::run(const Queue& queue, const SendOp& op) const {
  const Library& nccl = parts_->nccl;
  nccl.check(nccl.send(op.values, op.count, ValueType::kBf16,
                       shard_.rank + shard_.split.tensor_ranks, parts_->replica, queue.stream),
             "sending to the next stage");
}

void Communicators::run(const Queue& queue, const ReceiveOp& op) const {
  const Library& nccl = parts_->nccl;
  nccl.check(nccl.receive(op.values, op.count, ValueType::kBf16,
                          shard_.rank - shard_.split.tensor_ranks, parts_->replica, queue.stream),
             "receiving from the stage before");
}

}  // namespace plimsoll::gpu
