#include "tuner/measure/device_batch.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "tuner/measure/elements.h"

namespace attune {
namespace {

constexpr std::byte kPoison{kPoisonByte};

// Gathers scattered rows into chunks, so that a sparse pool needs neither a full mirror nor a copy for each
// row.
class Staging {
 public:
  explicit Staging(DataType dtype) : dtype_(dtype) {}

  void put(uint64_t offset_bytes, std::span<const float> values) {
    while (!values.empty()) {
      auto& chunk = chunks_.try_emplace(offset_bytes / kChunkBytes, kChunkElements, 0xFFFF).first->second;
      const size_t first = offset_bytes % kChunkBytes / sizeof(uint16_t);
      const size_t count = std::min(values.size(), kChunkElements - first);
      std::ranges::transform(values.first(count), &chunk[first],
                             [this](float value) { return encode(dtype_, value); });
      values = values.subspan(count);
      offset_bytes += count * sizeof(uint16_t);
    }
  }

  void upload(Buffer& buffer) const {
    for (const auto& [index, chunk] : chunks_) {
      const uint64_t start = index * kChunkBytes;
      buffer.write(start, std::as_bytes(std::span(chunk))
                              .first(std::min<uint64_t>(kChunkBytes, buffer.size_bytes() - start)));
    }
  }

 private:
  static constexpr size_t kChunkBytes = 32 << 10;
  static constexpr size_t kChunkElements = kChunkBytes / sizeof(uint16_t);

  DataType dtype_;
  std::map<uint64_t, std::vector<uint16_t>> chunks_;
};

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
                           [&](uint16_t bits) { return decode(problem.dtype, bits); });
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

}  // namespace

IndexBuffers::IndexBuffers(const Gpu& gpu, const Problem& problem, const Layout& layout)
    : cu_seqlens_q_(Buffer::holding(gpu, layout.cu_seqlens_q)) {
  if (problem.paged()) {
    seq_lens_ = Buffer::holding(gpu, layout.seq_lens);
    block_table_ = Buffer::holding(gpu, layout.block_table);
  } else {
    cu_seqlens_k_ = Buffer::holding(gpu, layout.cu_seqlens_k);
  }
}

void IndexBuffers::bind(KernelArgs& args) const {
  args.cu_seqlens_q = cu_seqlens_q_.address();
  args.cu_seqlens_k = cu_seqlens_k_.address();
  args.seq_lens = seq_lens_.address();
  args.block_table = block_table_.address();
}

DeviceBatch::DeviceBatch(const Gpu& gpu, const Inputs& inputs, const Placement& placement)
    : gpu_(gpu),
      problem_(inputs.problem()),
      layout_(problem_, inputs.shape().heads_q, inputs.shape().heads_kv, inputs.lengths(), placement),
      indices_(gpu, problem_, layout_),
      q_(gpu, layout_.q_bytes),
      k_(gpu, layout_.k_bytes, placement.pool_address),
      v_(gpu, layout_.v_bytes),
      o_(gpu, layout_.o_bytes),
      lse_(gpu, layout_.lse_bytes),
      args_(layout_.args) {
  Staging q(problem_.dtype), k(problem_.dtype), v(problem_.dtype);
  for (const Row& row : inputs.rows()) {
    q.put(layout_.query_offset(layout_.args.q, row), inputs.q(row.sequence, row.position, row.head));
  }
  Staging& values = layout_.v_shares_k_buffer ? k : v;
  for (int sequence = 0; sequence < inputs.shape().batch; ++sequence) {
    if (!inputs.has_data(sequence)) continue;
    for (int key = 0; key < inputs.lengths()[sequence].kv; ++key) {
      for (int head = 0; head < inputs.shape().heads_kv; ++head) {
        k.put(layout_.key_offset(layout_.args.k, sequence, key, head), inputs.k(sequence, key, head));
        values.put(layout_.key_offset(layout_.args.v, sequence, key, head), inputs.v(sequence, key, head));
      }
    }
  }
  q.upload(q_);
  k.upload(k_);
  v.upload(v_);

  args_.q.address += q_.address();
  args_.k.address += k_.address();
  args_.v.address += (layout_.v_shares_k_buffer ? k_ : v_).address();
  args_.o.address += o_.address();
  args_.lse = lse_.address();
  args_.scale = inputs.scale();
  indices_.bind(args_);
}

void DeviceBatch::launch(const LoadedKernel& kernel, int splits, std::span<const Row> only) {
  const LaunchGeometry geometry(kernel.kernel(), layout_.bounds, layout_.max_tokens_q, splits);
  const Buffer workspace(gpu_, geometry.workspace_bytes());
  KernelArgs args = args_;
  geometry.bind(args, workspace.address());

  std::vector<WorkgroupId> attention, combine;
  const auto add = [](std::vector<WorkgroupId>& all, const std::vector<WorkgroupId>& ids) {
    for (const WorkgroupId& id : ids) {
      if (std::ranges::find(all, id) == all.end()) all.push_back(id);
    }
  };
  for (const Row& row : only) {
    add(attention, geometry.attention_workgroups(row.sequence, row.position, row.head));
    add(combine, geometry.combine_workgroups(row.sequence, row.position, row.head));
  }
  gpu_.set_estimating(false);
  gpu_.select_workgroups(attention);
  try {
    kernel.launch_attention(geometry.attention_grid(), args, nullptr);
    gpu_.select_workgroups(combine);
    kernel.launch_combine(geometry.combine_grid(), args, nullptr);
  } catch (const DeviceError&) {
    gpu_.select_workgroups({});
    throw;
  }
  gpu_.select_workgroups({});
  gpu_.synchronize();
}

Results DeviceBatch::read_all() const {
  std::vector<Row> rows;
  for (int sequence = 0; sequence < layout_.bounds.batch; ++sequence) {
    const int length = layout_.cu_seqlens_q[sequence + 1] - layout_.cu_seqlens_q[sequence];
    for (int index = 0; index < length * layout_.bounds.heads_q; ++index) {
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
