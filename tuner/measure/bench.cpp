#include "tuner/measure/bench.h"

#include <algorithm>
#include <cmath>

#include "core/integer.h"
#include "runtime/backward_program.h"
#include "tuner/measure/stopwatch.h"
#include "tuner/search/ladders.h"
#include "tuner/verify/elements.h"
#include "tuner/verify/made_up_functions.h"
#include "tuner/verify/records.h"
#include "tuner/verify/small_arrays.h"

namespace attune {
namespace {

constexpr uint64_t kTensorSpacingBytes = 4096;
constexpr int kMaxCopies = 1024;
constexpr double kWarmUpSeconds = 0.015;
// Events resolve about half a microsecond.
constexpr double kLeastSampleUs = 300;
// Submitting a graph takes the host some microseconds, which a sample this long does not notice.
constexpr double kLongSampleUs = 2000;

// Well over the last-level cache: MI300X and MI355X have 256 MiB, and Hopper up to 60 MB.
uint64_t rotation_bytes(Arch arch) { return uint64_t{is_amd(arch) ? 512U : 160U} << 20; }

uint64_t spaced(uint64_t bytes) { return round_up(bytes, kTensorSpacingBytes); }

// It only sizes the samples.
double least_time_us(const Cost& cost) {
  constexpr double kLaunchUs = 3, kFlopsPerUs = 6e8, kBytesPerUs = 4e6;
  return std::max({kLaunchUs, cost.flops / kFlopsPerUs, cost.bytes / kBytesPerUs});
}

// A window may leave most of a copy unread, and then it takes more copies to overflow the cache.
int copies_to_rotate(Arch arch, uint64_t copy_bytes, const Cost& cost) {
  constexpr uint64_t kMostBytes = uint64_t{8} << 30;
  const uint64_t read_bytes = std::clamp<uint64_t>(cost.bytes, 1, copy_bytes);
  return std::min<uint64_t>(
      {ceil_div(rotation_bytes(arch), read_bytes), ceil_div(kMostBytes, copy_bytes), kMaxCopies});
}

// Zeros would draw less power than real data, and so run at a higher clock.
std::vector<std::byte> encoded(DataType dtype, std::span<const float> values) {
  std::vector<std::byte> bytes(values.size() * element_bytes(dtype));
  encode(dtype, values, bytes.data());
  return bytes;
}

std::vector<std::byte> random_bytes(DataType dtype) { return encoded(dtype, normal_stock(dtype)); }

// No run of these is one of random_bytes. A query that equals a key would have a score far above its LSE.
std::vector<std::byte> other_random_bytes(DataType dtype, float size) {
  std::vector<float> values(normal_stock(dtype).rbegin(), normal_stock(dtype).rend());
  for (float& value : values) value *= size;
  return encoded(dtype, values);
}

// Whole pages of a pool, which is dense.
std::vector<std::byte> random_records(KvRecord record, DataType dialect, const attune_tensor& pool,
                                      int64_t page_size) {
  constexpr int64_t kTokens = 512;
  const RecordLayout layout = layout_of(record);
  const int64_t run_bytes = layout.scales_follow_page() ? pool.head_stride_bytes : layout.row_bytes;
  const int64_t run_tokens = layout.scales_follow_page() ? page_size : 1;
  std::vector<std::byte> bytes(ceil_div(kTokens, run_tokens) * run_bytes);
  for (int key = 0; key < round_up(kTokens, run_tokens); ++key) {
    const auto channels =
        normal_stock(DataType::kBf16).subspan(key % kTokens * layout.channels(), layout.channels());
    const EncodedRecord one = encode_record(record, dialect, key, channels);
    const auto run = bytes.begin() + key / run_tokens * run_bytes;
    std::ranges::copy(one.row, run + key % run_tokens * layout.row_bytes);
    std::ranges::copy(one.scales,
                      run + run_tokens * layout.row_bytes + key % run_tokens * std::ssize(one.scales));
  }
  return bytes;
}

Placement placement_for(const Problem& problem, const Shape& shape, int64_t pool_slots) {
  if (problem.lists_tokens()) {
    constexpr int kPageSize = 64;
    const int64_t most =
        (int64_t{1} << 30) / (int64_t{shape.heads_kv} * problem.head_dim * element_bytes(problem.kv_dtype()));
    return {.page_size = kPageSize,
            .shared_slots = pool_slots > 0             ? pool_slots
                            : shape.tokens_kv() > most ? most
                                                       : 0,
            .second_page_size = kPageSize};
  }
  if (!problem.backward() || shape.is_mixed()) return {};
  return {.q_indexing = Indexing::kUniform, .kv_indexing = Indexing::kUniform};
}

void shuffle_page_lists(HostArray& lists) {
  Dice dice(1);
  for (size_t offset = 0; offset < lists.values.size(); ++offset) {
    const int entry = static_cast<int>(offset % lists.sizes[2]);
    std::swap(lists.values[offset], lists.values[offset - dice.below(entry + 1)]);
  }
}

// Without a block map, kernels compute what a mask function hides.
Cost cost_to_expect(const Problem& problem, const Shape& shape) {
  return problem.has_block_map() ? least_cost(problem, shape) : unmasked_cost(problem, shape);
}

// No key mask or tree mask hides a key, and the heads share a bias. So do the tokens, if theirs would fill
// the device.
Inputs inputs_without_data(const Problem& problem, const Shape& shape, const BenchValues& values) {
  constexpr double kMostBiasEntries = 1 << 28;
  const bool too_large = 1.0 * shape.batch * shape.seqlen_q * shape.seqlen_kv > kMostBiasEntries;
  Inputs inputs(problem, shape.heads_q, shape.heads_kv, shape.lengths(), std::vector<int>{},
                {.sequences = true, .tokens = too_large, .heads = true});
  std::ranges::fill(inputs.alibi_slopes.all(), 0x1p-8F);
  if (is_fp8(problem.dtype)) std::ranges::fill(inputs.q_descale.all(), 0.9F);
  if (is_fp8(problem.kv_dtype())) {
    for (HeadValues* descale : {&inputs.k_descale, &inputs.v_descale})
      std::ranges::fill(descale->all(), 1.1F);
  }
  inputs.functions = values.functions ? *values.functions : plausible_values(problem, shape);
  if (problem.lists_pages()) shuffle_page_lists(inputs.page_lists);
  return inputs;
}

}  // namespace

Bench::Bench(const Gpu& gpu, const Problem& problem, const Shape& shape, Source method,
             const BenchValues& values)
    : Bench(gpu, inputs_without_data(problem, shape, values),
            placement_for(problem, shape, values.pool_slots), cost_to_expect(problem, shape), method) {}

Bench::Bench(const Gpu& gpu, const Inputs& inputs, const Placement& placement, const Cost& cost,
             Source method)
    : gpu_(gpu),
      method_(method),
      layout_(inputs, placement),
      k_offset_(spaced(layout_.q_bytes)),
      v_offset_(k_offset_ + spaced(layout_.k_bytes)),
      o_offset_(v_offset_ + spaced(layout_.v_bytes + layout_.second_pool_bytes)),
      d_o_offset_(o_offset_ + spaced(layout_.o_bytes)),
      copy_bytes_(inputs.problem().backward() ? d_o_offset_ + spaced(layout_.o_bytes) : o_offset_),
      copies_(method == Source::kEstimated ? 1 : copies_to_rotate(gpu.info().arch, copy_bytes_, cost)),
      least_us_(least_time_us(cost)),
      inputs_(gpu, copies_ * copy_bytes_),
      bias_(gpu, layout_.bias_bytes),
      o_(gpu, inputs.problem().backward() ? 0 : layout_.o_bytes),
      largest_scores_(gpu, inputs.problem().largest_scores ? layout_.lse_bytes : 0),
      workspace_(gpu, inputs.problem().backward() ? 0 : max_timed_workspace_bytes(inputs.problem())),
      call_(layout_.call),
      small_arrays_(upload_small_arrays(gpu, inputs, layout_, call_)),
      stream_(gpu.device()) {
  const Problem& problem = inputs.problem();
  if (method == Source::kMeasured) fill_with_random_values();
  // The C API takes an empty tensor as null.
  if (call_.kv.pages + call_.kv.sequences.tokens > 0) {
    call_.kv.k.data = offset_by(inputs_.pointer(), k_offset_);
    if (!problem.v_in_k) call_.kv.v.data = offset_by(inputs_.pointer(), v_offset_);
  }
  if (problem.bias != BiasType::kNone) call_.bias.data = bias_.pointer();
  call_.q.data = inputs_.pointer();
  call_.o.data = problem.backward() ? offset_by(inputs_.pointer(), o_offset_) : o_.pointer();
  if (problem.has_second_pool()) call_.second_pool.k.data = offset_by(inputs_.pointer(), v_offset_);
  if (problem.largest_scores) {
    call_.largest_scores = call_.lse;
    call_.largest_scores.data = static_cast<const float*>(largest_scores_.pointer());
  }
  call_.lse = {};
  if (problem.backward()) gradients_.emplace(gpu, inputs, layout_, call_);
  call_.stream = stream_.handle();
}

void Bench::fill_with_random_values() {
  const Problem& problem = layout_.problem;
  const auto fill = [&](uint64_t offset, uint64_t size_bytes, const std::vector<std::byte>& pattern) {
    for (int copy = 0; copy < copies_; ++copy) inputs_.tile(pattern, copy * copy_bytes_ + offset, size_bytes);
  };
  inputs_.tile(random_bytes(problem.kv_dtype()));
  if (problem.backward()) {
    fill(0, layout_.q_bytes, other_random_bytes(problem.dtype, 1));
    fill(o_offset_, layout_.o_bytes,
         other_random_bytes(problem.dtype, typical_output_size(problem, layout_.bounds)));
  } else if (problem.dtype != problem.kv_dtype()) {
    fill(0, layout_.q_bytes, random_bytes(problem.dtype));
  }
  if (problem.has_records())
    fill(k_offset_, layout_.k_bytes,
         random_records(problem.record, problem.kv_dtype(), call_.kv.k, problem.page_size));
  if (problem.has_records() && problem.has_second_pool()) {
    const attune_second_pool& pool = call_.second_pool;
    fill(v_offset_, layout_.second_pool_bytes,
         random_records(problem.record, problem.second_kv_dtype(), pool.k, pool.page_size));
  }
  // Two bf16 values are also a float32 of their size.
  bias_.tile(random_bytes(problem.bias == BiasType::kFp32 ? DataType::kBf16 : problem.output_dtype()));
}

attune_gradients Bench::gradients_for(const Call& call) const {
  return gradients_.value().for_call(call, offset_by(call.q.data, d_o_offset_));
}

double Bench::sample_us(const LoadedKernel& kernel, int splits) {
  const Description plan(layout_.plan_desc());
  if (gradients_) {
    const BackwardProgram program{kernel, plan, splits};
    // This is the same for every candidate, so the workspace never moves under a graph.
    const uint64_t most_bytes = program.least_workspace_bytes() + kMaxBackwardScratchBytes;
    if (workspace_.size_bytes() == 0) workspace_ = Buffer(gpu_, most_bytes);
    return sample_us({&kernel, splits},
                     [&](const Call& call) { enqueue(program, call, gradients_for(call)); });
  }
  const Program program = attention_program(kernel, plan, splits);
  if (program.workspace.bytes() > workspace_.size_bytes()) {
    throw OutOfMemory("the tuner allows too little workspace for " + describe_splits(splits));
  }
  return sample_us({&kernel, splits}, [&](const Call& call) { enqueue(program, call); });
}

double Bench::sample_us(Identity identity, const std::function<void(const Call&)>& launch) {
  const auto launch_on = [&](int copy) {
    Call call = call_;
    call.workspace = workspace_.pointer();
    call.workspace_bytes = workspace_.size_bytes();
    for (attune_tensor* tensor : {&call.q, &call.kv.k, &call.kv.v, &call.second_pool.k}) {
      if (tensor->data != nullptr) tensor->data = offset_by(tensor->data, copy * copy_bytes_);
    }
    if (gradients_) call.o.data = offset_by(call.o.data, copy * copy_bytes_);
    launch(call);
  };
  gpu_.set_estimating(true);
  if (method_ == Source::kEstimated) return stream_.time_us([&] { launch_on(0); });

  const int launches = round_up(static_cast<int>(std::ceil(kLeastSampleUs / least_us_)), copies_);
  const bool cold = graphs_.empty();
  DriverObject& graph = graphs_[identity];
  const bool first_use = graph == nullptr;
  if (first_use) {
    graph = stream_.capture([&] {
      for (int index = 0; index < launches; ++index) launch_on(index % copies_);
    });
  }
  const auto replay = [&] { stream_.replay(graph); };
  for (const Stopwatch warming; cold && warming.seconds() < kWarmUpSeconds;) stream_.time_us(replay);
  // An untimed replay uploads a new graph, and keeps the GPU busy while the timed one is submitted.
  if (first_use || launches * least_us_ < kLongSampleUs) replay();
  return stream_.time_us(replay) / launches;
}

}  // namespace attune
