#include "tuner/measure/bench.h"

#include <algorithm>
#include <cmath>

#include "core/integer.h"
#include "tuner/measure/elements.h"
#include "tuner/measure/stopwatch.h"
#include "tuner/measure/work.h"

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
double least_time_us(const Work& work) {
  constexpr double kLaunchUs = 3, kFlopsPerUs = 6e8, kBytesPerUs = 4e6;
  return std::max({kLaunchUs, work.flops / kFlopsPerUs, work.bytes / kBytesPerUs});
}

// Zeros would draw less power than real data, and so run at a higher clock.
void randomize(Buffer& buffer, DataType dtype) {
  std::vector<uint16_t> pattern;
  for (float value : normal_stock(dtype)) pattern.push_back(encode(dtype, value));
  buffer.tile(std::as_bytes(std::span(pattern)));
}

}  // namespace

Bench::Bench(const Gpu& gpu, const Problem& problem, const Shape& shape, Source method)
    : gpu_(gpu),
      method_(method),
      layout_(problem, shape.heads_q, shape.heads_kv,
              std::vector<Lengths>(shape.batch, {shape.seqlen_q, shape.seqlen_kv}), {}),
      indices_(gpu, problem, layout_),
      copy_bytes_(spaced(layout_.q_bytes) + spaced(layout_.k_bytes) + spaced(layout_.v_bytes)),
      copies_(method == Source::kEstimated
                  ? 1
                  : std::min<uint64_t>(ceil_div(rotation_bytes(gpu.info().arch), copy_bytes_), kMaxCopies)),
      least_us_(least_time_us(work_of(problem, shape))),
      inputs_(gpu, copies_ * copy_bytes_),
      o_(gpu, layout_.o_bytes),
      workspace_(gpu, kMaxTimedWorkspaceBytes),
      args_(layout_.args),
      stream_(gpu.device()) {
  if (method == Source::kMeasured) randomize(inputs_, problem.dtype);
  args_.q.address = inputs_.address();
  args_.k.address = args_.q.address + spaced(layout_.q_bytes);
  args_.v.address = args_.k.address + spaced(layout_.k_bytes);
  args_.o.address = o_.address();
  args_.scale = 1 / std::sqrt(static_cast<float>(problem.head_dim));
  indices_.bind(args_);
}

double Bench::sample_us(const LoadedKernel& kernel, int splits) {
  const LaunchGeometry geometry(kernel.kernel(), layout_.bounds, layout_.max_tokens_q, splits);
  if (geometry.workspace_bytes() > workspace_.size_bytes()) {
    throw OutOfMemory(std::to_string(splits) + " splits need more workspace than the tuner allows");
  }
  return sample_us({&kernel, splits}, [&](KernelArgs args, void* stream) {
    geometry.bind(args, workspace_.address());
    kernel.launch_attention(geometry.attention_grid(), args, stream);
    kernel.launch_combine(geometry.combine_grid(), args, stream);
  });
}

double Bench::sample_us(Identity identity, const std::function<void(KernelArgs, void*)>& launch) {
  const auto enqueue = [&](int copy) {
    KernelArgs args = args_;
    for (TensorArg* tensor : {&args.q, &args.k, &args.v}) tensor->address += copy * copy_bytes_;
    launch(args, stream_.handle());
  };
  gpu_.set_estimating(true);
  if (method_ == Source::kEstimated) return stream_.time_us([&] { enqueue(0); });

  const int launches = round_up(static_cast<int>(std::ceil(kLeastSampleUs / least_us_)), copies_);
  const bool cold = graphs_.empty();
  DriverObject& graph = graphs_[identity];
  const bool first_use = graph == nullptr;
  if (first_use) {
    graph = stream_.capture([&] {
      for (int index = 0; index < launches; ++index) enqueue(index % copies_);
    });
  }
  const auto replay = [&] { stream_.replay(graph); };
  for (const Stopwatch warming; cold && warming.seconds() < kWarmUpSeconds;) stream_.time_us(replay);
  // An untimed replay uploads a new graph, and keeps the GPU busy while the timed one is submitted.
  if (first_use || launches * least_us_ < kLongSampleUs) replay();
  return stream_.time_us(replay) / launches;
}

}  // namespace attune
