#include "tuner/verify/device_batch.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "tuner/verify/elements.h"
#include "tuner/verify/small_arrays.h"
#include "tuner/verify/stream.h"

namespace attune {
namespace {

constexpr std::byte kPoison{kPoisonByte};

// Gathers scattered rows into chunks, so that a sparse pool needs neither a full mirror nor a copy for each
// row. What lies between them is NaN.
class Staging {
 public:
  explicit Staging(DataType dtype)
      : dtype_(dtype),
        nan_(dtype == DataType::kE4m3fnuz ? static_cast<std::byte>(encode(dtype, NAN)) : kPoison) {}

  void put_bytes(uint64_t offset_bytes, std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      auto& chunk = chunks_.try_emplace(offset_bytes / kChunkBytes, kChunkBytes, nan_).first->second;
      const size_t first = offset_bytes % kChunkBytes;
      const size_t count = std::min(bytes.size(), kChunkBytes - first);
      std::ranges::copy(bytes.first(count), &chunk[first]);
      bytes = bytes.subspan(count);
      offset_bytes += count;
    }
  }

  void put(uint64_t offset_bytes, std::span<const float> values, Layout::Runs runs = {}) {
    encoded_.resize(values.size() * element_bytes(dtype_));
    encode(dtype_, values, encoded_.data());
    const size_t run_bytes = runs.bytes == 0 ? encoded_.size() : runs.bytes;
    for (size_t at = 0; at < encoded_.size(); at += run_bytes, offset_bytes += runs.stride_bytes) {
      put_bytes(offset_bytes, std::span(encoded_).subspan(at, run_bytes));
    }
  }

  void upload(Buffer& buffer) const {
    for (const auto& [index, chunk] : chunks_) {
      const uint64_t start = index * kChunkBytes;
      buffer.write(start,
                   std::span(chunk).first(std::min<uint64_t>(kChunkBytes, buffer.size_bytes() - start)));
    }
  }

 private:
  static constexpr size_t kChunkBytes = 32 << 10;

  DataType dtype_;
  std::byte nan_;
  std::vector<std::byte> encoded_;
  std::map<uint64_t, std::vector<std::byte>> chunks_;
};

void upload_rows(const Inputs& inputs, const Layout& layout, Buffer& q_buffer, Buffer& bias_buffer) {
  const Problem& problem = inputs.problem();
  Staging q(problem.dtype), bias(problem.output_dtype());
  std::map<uint64_t, size_t> keys_written;  // A bias that rows share is written once.
  for (const Row& row : inputs.rows()) {
    q.put(layout.query_offset(layout.args.q, row), inputs.q(row.sequence, row.position, row.head));
    const auto values = inputs.bias(row.sequence, row.position, row.head);
    const uint64_t offset = layout.query_offset(layout.args.bias, row);
    if (values.size() <= keys_written[offset]) continue;
    keys_written[offset] = values.size();
    if (problem.bias == BiasType::kFp32) {
      bias.put_bytes(offset, std::as_bytes(values));
    } else {
      bias.put(offset, values);
    }
  }
  q.upload(q_buffer);
  bias.upload(bias_buffer);
}

void upload_keys(const Inputs& inputs, const Layout& layout, Buffer& k_buffer, Buffer& v_buffer) {
  Staging k(inputs.problem().kv_dtype()), v(inputs.problem().kv_dtype());
  Staging& values = layout.v_shares_k_buffer ? k : v;
  for (int sequence = 0; sequence < inputs.shape().batch; ++sequence) {
    if (!inputs.has_data(sequence)) continue;
    for (int key = 0; key < inputs.lengths()[sequence].kv; ++key) {
      if (!inputs.keeps(sequence, key) || !layout.holds(sequence, key)) continue;
      for (int head = 0; head < inputs.shape().heads_kv; ++head) {
        k.put(layout.key_offset(sequence, key, head), inputs.k(sequence, key, head), layout.k_runs);
        if (inputs.problem().v_in_k) continue;
        values.put(layout.value_offset(sequence, key, head), inputs.v(sequence, key, head), layout.v_runs);
      }
    }
  }
  k.upload(k_buffer);
  v.upload(v_buffer);
}

// `fetch_o` and `fetch_lse` copy bytes from an offset in their tensor.
Results decode_rows(const Problem& problem, const Layout& layout, std::span<const Row> rows,
                    const auto& fetch_o, const auto& fetch_lse) {
  Results results;
  std::vector<uint16_t> channels(problem.head_dim_v);
  for (const Row& row : rows) {
    float lse = 0;
    fetch_o(layout.query_offset(layout.args.o, row), std::as_writable_bytes(std::span(channels)));
    fetch_lse(layout.lse_offset(row), std::as_writable_bytes(std::span(&lse, 1)));
    RowResult& result = results[row] = {std::vector<double>(channels.size()), lse};
    std::ranges::transform(channels, result.o.begin(),
                           [&](uint16_t bits) { return decode(problem.output_dtype(), bits); });
  }
  return results;
}

// A copy of an output, from which the rows are taken away, so that only poison should be left.
class Snapshot {
 public:
  explicit Snapshot(const Buffer& buffer) : bytes_(buffer.size_bytes()) { buffer.read(0, bytes_); }

  void take(uint64_t offset_bytes, std::span<std::byte> out) {
    std::memcpy(out.data(), &bytes_[offset_bytes], out.size());
    std::fill_n(&bytes_[offset_bytes], out.size(), kPoison);
  }

  void require_only_poison(const std::string& name) const {
    const auto stray = std::ranges::find_if(bytes_, [](std::byte byte) { return byte != kPoison; });
    if (stray == bytes_.end()) return;
    throw StrayWrite("byte " + std::to_string(stray - bytes_.begin()) + " of " + name +
                     " belongs to no row, and was written");
  }

 private:
  std::vector<std::byte> bytes_;
};

// One launch with its workspace. It leaves the simulator's controls as it found them.
class Launch {
 public:
  Launch(const Gpu& gpu, const LoadedKernel& kernel, const Layout& layout, const KernelArgs& args, int splits)
      : geometry(kernel.kernel(), layout.bounds, layout.max_tokens_q, splits),
        gpu_(gpu),
        kernel_(kernel),
        workspace_(gpu, geometry.workspace_bytes()),
        args_(args) {
    geometry.bind(args_, workspace_.address());
    gpu.set_estimating(false);
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): the controls cannot fail with these arguments.
  ~Launch() {
    gpu_.select_workgroups({});
    gpu_.reverse_waves(false);
  }

  void attention(std::span<const WorkgroupId> only = {}, void* stream = nullptr) const {
    gpu_.select_workgroups(only);
    kernel_.launch_attention(geometry.attention_grid(), args_, stream);
  }

  void combine(std::span<const WorkgroupId> only = {}, void* stream = nullptr) const {
    gpu_.select_workgroups(only);
    kernel_.launch_combine(geometry.combine_grid(), args_, stream);
  }

  const LaunchGeometry geometry;

 private:
  const Gpu& gpu_;
  const LoadedKernel& kernel_;
  Buffer workspace_;
  KernelArgs args_;
};

// Deals a grid's workgroups out from the last, so that neighbours run in the reverse order.
std::vector<std::vector<WorkgroupId>> shares_of(Grid grid) {
  constexpr uint32_t kShares = 5;
  const uint32_t count = grid.x * grid.y;
  std::vector<std::vector<WorkgroupId>> shares(std::min(count, kShares));
  for (uint32_t id = 0; id < count; ++id)
    shares[(count - 1 - id) % kShares].push_back({id % grid.x, id / grid.x});
  return shares;
}

}  // namespace

DeviceBatch::DeviceBatch(const Gpu& gpu, const Inputs& inputs, const Placement& placement)
    : gpu_(gpu),
      problem_(inputs.problem()),
      lengths_(inputs.lengths()),
      layout_(inputs, placement),
      q_(gpu, layout_.q_bytes),
      k_(gpu, layout_.k_bytes, placement.pool_address),
      v_(gpu, layout_.v_bytes),
      bias_(gpu, layout_.bias_bytes),
      o_(gpu, layout_.o_bytes),
      lse_(gpu, layout_.lse_bytes),
      args_(layout_.args),
      small_arrays_(upload_small_arrays(gpu, inputs, layout_, args_)) {
  upload_rows(inputs, layout_, q_, bias_);
  upload_keys(inputs, layout_, k_, v_);
  args_.q.address += q_.address();
  args_.k.address += k_.address();
  if (!problem_.v_in_k) args_.v.address += (layout_.v_shares_k_buffer ? k_ : v_).address();
  if (problem_.bias != BiasType::kNone) args_.bias.address += bias_.address();
  args_.o.address += o_.address();
  args_.lse = lse_.address();
}

void DeviceBatch::launch(const LoadedKernel& kernel, int splits, Dispatch dispatch) {
  const Launch launch(gpu_, kernel, layout_, args_, splits);
  if (dispatch == Dispatch::kGraph) {
    const Stream stream(gpu_.device());
    const DriverObject graph = stream.capture([&] {
      launch.attention({}, stream.handle());
      launch.combine({}, stream.handle());
    });
    stream.replay(graph);
    stream.replay(graph);
    gpu_.synchronize();
    return;
  }
  if (dispatch == Dispatch::kScrambled && gpu_.info().simulated) {
    gpu_.reverse_waves(true);
    for (const auto& share : shares_of(launch.geometry.attention_grid())) launch.attention(share);
  } else {
    launch.attention();
  }
  launch.combine();
  gpu_.synchronize();
}

void DeviceBatch::launch(const LoadedKernel& kernel, int splits, std::span<const Row> only) {
  const Launch launch(gpu_, kernel, layout_, args_, splits);
  std::vector<WorkgroupId> attention, combine;
  for (const auto& [sequence, position, head] : only) {
    std::ranges::copy(launch.geometry.attention_workgroups(sequence, position, head),
                      std::back_inserter(attention));
    std::ranges::copy(launch.geometry.combine_workgroups(sequence, position, head),
                      std::back_inserter(combine));
  }
  launch.attention(attention);
  launch.combine(combine);
  gpu_.synchronize();
}

Results DeviceBatch::read_all() const {
  std::vector<Row> rows;
  for (int sequence = 0; sequence < layout_.bounds.batch; ++sequence) {
    for (int index = 0; index < lengths_[sequence].q * layout_.bounds.heads_q; ++index) {
      rows.push_back({sequence, index / layout_.bounds.heads_q, index % layout_.bounds.heads_q});
    }
  }
  Snapshot o(o_), lse(lse_);
  Results results = decode_rows(
      problem_, layout_, rows, [&](uint64_t offset, auto out) { o.take(offset, out); },
      [&](uint64_t offset, auto out) { lse.take(offset, out); });
  o.require_only_poison("O");
  lse.require_only_poison("LSE");
  return results;
}

Results DeviceBatch::read(std::span<const Row> rows) const {
  return decode_rows(
      problem_, layout_, rows, [&](uint64_t offset, auto out) { o_.read(offset, out); },
      [&](uint64_t offset, auto out) { lse_.read(offset, out); });
}

Results run(const Gpu& gpu, const Kernel& kernel, const Inputs& inputs, const Placement& placement,
            int splits) {
  DeviceBatch batch(gpu, inputs, placement);
  batch.launch(LoadedKernel(gpu.device(), kernel), splits);
  return batch.read_all();
}

}  // namespace attune
