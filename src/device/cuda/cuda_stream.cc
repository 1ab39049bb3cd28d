#include "device/cuda/cuda_stream.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "device/cuda/hardware_limits.h"
#include "device/cuda/linear.h"
#include "device/cuda/one_row_linear.h"
#include "device/gpu_experts.h"
#include "device/gpu_layout.h"

namespace plimsoll::gpu {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::seconds kRetryRecordingAfter{30};

using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

// The host's side of one step in flight.
struct Flight {
  Flight(const Context& context, const StreamStorage& layout)
      : staging(context, layout.inputs_bytes + layout.results_bytes),
        // The next step is queued already, so the thread can sleep rather than spin.
        done(context, cudaEventDisableTiming | cudaEventBlockingSync) {}

  PinnedBuffer staging;  // the results, then the inputs
  EventHandle done;
  size_t pick_count = 0;
};

class CudaStream final : public Stream {
 public:
  CudaStream(const Context& context, const StreamSpec& spec, std::byte* storage,
             int steps_in_flight, const Communicators* communicators)
      : context_(context),
        communicators_(communicators),
        spec_(spec),
        layout_(context.gpu().card(), spec),
        inputs_(storage + layout_.inputs),
        meter_(context),
        gemm_(context, meter_) {
    const Context::Current current(context_);
    meter_.around([&] {
      queue_ = {stream_.emplace(context).get(), context.abilities().overlaps_kernels};
      for (int index = 0; index < steps_in_flight; ++index) flights_.emplace_back(context, layout_);
      prepare_one_row_linear();
      for (const CacheShape& cache : spec.cache_groups) {
        const auto* const shape = std::get_if<AttentionShape>(&cache);
        if (shape == nullptr) {
          prepare_delta_chunks();
        } else if (context.abilities().has_warpgroups && hopper_tile_rows(*shape) > 0) {
          prepare_hopper_attention(*shape);
        } else {
          prepare_attention(*shape);
        }
      }
    });
    batch_.slots = reinterpret_cast<TokenId*>(storage + layout_.slots);
    batch_.results = reinterpret_cast<PickResult*>(storage + layout_.results);
  }

  ~CudaStream() override {
    const Context::Current current(context_);
    cudaStreamSynchronize(queue_.stream);
    log_debug("kernels and {} graphs took {}", graphs_.size(),
              format_byte_size(meter_.measured_bytes()));
  }

  void launch(const Batch& batch, bool repeatable,
              const std::function<void(StepExtent)>& issue) override {
    PLIMSOLL_CHECK(launched_ - waited_ < flights_.size());
    const Context::Current current(context_);
    Flight& flight = flights_[launched_ % flights_.size()];
    flight.pick_count = batch.picks.size();
    if (!batch.tokens.empty()) {
      const std::optional<int> graph_rows = repeatable ? graph_rows_for(batch) : std::nullopt;
      const std::span inputs(flight.staging.data() + layout_.results_bytes, layout_.inputs_bytes);
      const int64_t bytes =
          pack_batch(batch, spec_, context_.gpu().card(), context_.abilities().has_warpgroups,
                     graph_rows, inputs, inputs_, batch_);
      transfer(inputs_, inputs.data(), bytes);
      graph_rows ? replay(issue) : issue_directly(issue);
      transfer(flight.staging.data(), batch_.results, flight.pick_count * sizeof(PickResult));
    }
    check(cudaEventRecord(flight.done.get(), queue_.stream), "queueing a step");
    ++launched_;
  }

  void wait(std::vector<PickResult>& results) override {
    PLIMSOLL_CHECK(waited_ < launched_);
    const Context::Current current(context_);
    const Flight& flight = flights_[waited_++ % flights_.size()];
    check(cudaEventSynchronize(flight.done.get()), "running a step");
    const auto* const staged = reinterpret_cast<const PickResult*>(flight.staging.data());
    results.assign(staged, staged + flight.pick_count);
  }

  bool has_finished_step() override {
    const Context::Current current(context_);
    return cudaEventQuery(flights_[waited_ % flights_.size()].done.get()) != cudaErrorNotReady;
  }

  void run(const EmbedOp& op) override {
    PLIMSOLL_CHECK(!op.table.is_reordered);
    (is_coded(op.table.format) ? launch_coded_embed : launch_embed)(queue_, batch_, op);
  }
  void run(const GatherOp& op) override { launch_gather(queue_, batch_, op); }
  void run(const PickOp& op, std::byte* /*workspace*/) override { launch_pick(queue_, batch_, op); }

  void run(const LinearOp& op, std::byte* workspace) override {
    run_linear(queue_, gemm_, context_.gpu().card(), op, workspace);
  }

  void run(const ExpertsOp& op, std::byte* workspace) override {
    PLIMSOLL_CHECK(!has_half_scales(op.gate_up.format) && !has_half_scales(op.down.format));
    PLIMSOLL_CHECK(!op.gate_up.is_reordered && !op.down.is_reordered);
    const ExpertsWorkspace layout(op);
    layout.is_direct
        ? launch_direct_experts(queue_, op, reinterpret_cast<Bf16*>(workspace + layout.gated))
        : launch_grouped_experts(queue_, op, workspace);
  }

  void run(const AttentionOp& op, std::byte* workspace) override {
    const DeviceCacheGroup& group = batch_.groups[op.cache_group];
    const GpuCard& card = context_.gpu().card();
    const AttentionWorkspace layout(card, op);
    const PartialAttention partials{reinterpret_cast<float*>(workspace + layout.partial_means),
                                    reinterpret_cast<float*>(workspace + layout.partial_log_sums)};
    if (group.prefill.count > 0 || !group.hopper_tiles.empty()) {
      launch_rope_and_cache(queue_, batch_, op);
      group.hopper_tiles.empty()
          ? launch_prefill_attention(queue_, batch_, op)
          : launch_hopper_attention(queue_, batch_, op, card.multiprocessors, partials);
      if (op.shape.is_gated) launch_attention_gate(queue_, op);
    }
    // Last, since it reads pages before its wait, and replaces what the gate left in its rows.
    if (!group.decode_chunks.empty()) launch_decode_attention(queue_, batch_, op, partials);
  }

  void run(const DeltaOp& op, std::byte* workspace) override {
    const DeltaWorkspace layout(op);
    launch_delta(queue_, batch_, op,
                 {.convolved = reinterpret_cast<Bf16*>(workspace + layout.convolved),
                  .rates = reinterpret_cast<float2*>(workspace + layout.rates),
                  .chunk_decays = reinterpret_cast<float*>(workspace + layout.chunk_decays),
                  .chunk_matrices = reinterpret_cast<Bf16*>(workspace + layout.chunk_matrices)});
  }

  void run(const SumOp& op) override { communicators().run(queue_, op); }
  void run(const JoinColumnsOp& op, std::byte* workspace) override {
    communicators().run(queue_, op, workspace);
  }
  void run(const SendOp& op) override { communicators().run(queue_, op); }
  void run(const ReceiveOp& op) override { communicators().run(queue_, op); }

  void queue_apart(bool is_warm_up, const std::function<void()>& issue) override {
    const Context::Current current(context_);
    is_warm_up ? meter_.around(issue) : issue();
  }

  void run(const PatchifyOp& op) override { launch_on_rows(queue_, op); }
  void run(const AddPositionsOp& op) override { launch_on_rows(queue_, op); }
  void run(const NormOp& op) override { launch_on_rows(queue_, op); }
  void run(const GeluOp& op) override { launch_on_rows(queue_, op); }
  void run(const MoveRowsOp& op) override { launch_on_rows(queue_, op); }

  void run(const PatchAttentionOp& op, std::byte* /*workspace*/) override {
    if (prepared_head_sizes_.insert(op.head_size).second) prepare_patch_attention(op.head_size);
    launch_patch_attention(queue_, op);
  }

  void copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    const Context::Current current(context_);
    transfer(to, from, bytes);
  }
  void upload(std::byte* to, std::span<const std::byte> from) override {
    transfer_and_wait(to, from.data(), from.size());
  }
  void download(std::span<std::byte> to, const std::byte* from) override {
    transfer_and_wait(to.data(), from, to.size());
  }

  HardwareLimits measure_limits(std::span<const std::byte> readable,
                                std::span<std::byte> writable) override {
    const Context::Current current(context_);
    return time_hardware(context_, queue_, gemm_, readable, writable);
  }

  int64_t measured_kernels_bytes() const override { return meter_.measured_bytes(); }

 private:
  const Communicators& communicators() const {
    PLIMSOLL_CHECK(communicators_ != nullptr);
    return *communicators_;
  }

  void transfer(void* to, const void* from, size_t bytes) {
    if (bytes == 0) return;
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue_.stream), "copying");
  }

  void transfer_and_wait(void* to, const void* from, size_t bytes) {
    const Context::Current current(context_);
    transfer(to, from, bytes);
    check(cudaStreamSynchronize(queue_.stream), "copying");
  }

  // Only steps that decode are worth a graph: the others last long enough to hide their launches.
  std::optional<int> graph_rows_for(const Batch& batch) const {
    const auto rows = static_cast<int>(batch.tokens.size());
    if (!spec_.use_graphs || std::ssize(batch.segments) != rows || rows > kLargestGraphRows) {
      return std::nullopt;
    }
    return std::min({row_bucket(rows), spec_.limits.rows, spec_.limits.segments});
  }

  void issue_directly(const std::function<void(StepExtent)>& issue) {
    if (issued_buckets_.insert(row_bucket(batch_.extent.rows)).second) {
      meter_.around([&] { issue(batch_.extent); });
    } else {
      issue(batch_.extent);
    }
  }

  void replay(const std::function<void(StepExtent)>& issue) {
    Graph& graph = graphs_.try_emplace(batch_.extent.rows, context_).first->second;
    if (graph.get() == nullptr && Clock::now() >= no_recording_until_) {
      meter_.around([&] { record(issue, graph); });
    }
    if (graph.get() == nullptr) {
      issue_directly(issue);
    } else {
      check(cudaGraphLaunch(graph.get(), queue_.stream), "launching a graph");
    }
  }

  // Leaves the graph null if a neighbour has taken the memory for it: steps run without one too.
  void record(const std::function<void(StepExtent)>& issue, Graph& graph) {
    Owned<cudaGraph_t, cudaGraphDestroy> recording(context_);
    check(cudaStreamBeginCapture(queue_.stream, cudaStreamCaptureModeRelaxed), "recording a graph");
    try {
      issue(batch_.extent);
    } catch (...) {
      cudaStreamEndCapture(queue_.stream, recording.out());
      throw;
    }
    check(cudaStreamEndCapture(queue_.stream, recording.out()), "recording a graph");
    cudaError_t status = cudaGraphInstantiate(graph.out(), recording.get());
    if (status == cudaSuccess) status = cudaGraphUpload(graph.get(), queue_.stream);
    if (status == cudaErrorMemoryAllocation) {
      graph.reset();
      cudaGetLastError();  // or cuBLASLt would take it for a failure of its own
      no_recording_until_ = Clock::now() + kRetryRecordingAfter;
      log_warning("the GPU has no memory for a graph of {} rows, so such steps are slower for now",
                  batch_.extent.rows);
      return;
    }
    check(status, "building a graph");
  }

  const Context& context_;
  const Communicators* const communicators_;
  const StreamSpec spec_;
  const StreamStorage layout_;
  std::byte* const inputs_;
  ForeignMeter meter_;
  Gemm gemm_;
  std::optional<StreamHandle> stream_;
  Queue queue_;
  std::deque<Flight> flights_;
  size_t launched_ = 0;
  size_t waited_ = 0;
  DeviceBatch batch_;
  std::map<int, Graph> graphs_;  // by rows
  Clock::time_point no_recording_until_;
  std::set<int> issued_buckets_;
  std::set<int> prepared_head_sizes_;  // of patch attention
};

}  // namespace

std::unique_ptr<Stream> open_cuda_stream(const Context& context, const StreamSpec& spec,
                                         std::byte* storage, int steps_in_flight,
                                         const Communicators* communicators) {
  return std::make_unique<CudaStream>(context, spec, storage, steps_in_flight, communicators);
}

}  // namespace plimsoll::gpu
