#include "tuner/verify/device_batch.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "tuner/verify/elements.h"
#include "tuner/verify/small_arrays.h"
#include "tuner/verify/stream.h"
#include "tuner/verify/workgroups.h"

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
    q.put(layout.query_offset(layout.call.q, row), inputs.q(row.sequence, row.position, row.head));
    const auto values = inputs.bias(row.sequence, row.position, row.head);
    const uint64_t offset = layout.query_offset(layout.call.bias, row);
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
Results decode_rows(const Layout& layout, std::span<const Row> rows, const auto& fetch_o,
                    const auto& fetch_lse) {
  const Problem& problem = layout.problem;
  Results results;
  std::vector<uint16_t> channels(problem.head_dim_v);
  for (const Row& row : rows) {
    float lse = 0;
    fetch_o(layout.query_offset(layout.call.o, row), std::as_writable_bytes(std::span(channels)));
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

// A kernel's Program and its call, with a poisoned workspace. It leaves the simulator's controls as it found
// them.
class Execution {
 public:
  Execution(const Gpu& gpu, const LoadedKernel& kernel, const Layout& layout, const Call& given, int splits)
      : program(attention_program(kernel, Description(layout.plan_desc()), splits)),
        call(given),
        gpu_(gpu),
        workspace_(gpu, program.workspace.bytes()) {
    call.workspace = workspace_.pointer();
    call.workspace_bytes = workspace_.size_bytes();
    gpu.set_estimating(false);
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): the controls cannot fail with these arguments.
  ~Execution() {
    gpu_.select_workgroups({});
    gpu_.reverse_waves(false);
  }

  // Enqueues one of the Program's launches. The simulator runs only these of its workgroups.
  void enqueue_part(const Launch& launch, std::span<const WorkgroupId> workgroups) const {
    Program part = program;
    part.launches = {launch};
    gpu_.select_workgroups(workgroups);
    enqueue(part, call);
  }

  // Once its launch has been enqueued.
  HostList read_list() const {
    gpu_.synchronize();
    std::vector<std::byte> bytes(program.workspace.list_bytes);
    workspace_.read(program.workspace.check_bytes, bytes);
    return {bytes, program.constants.list};
  }

  const Program program;
  Call call;

 private:
  const Gpu& gpu_;
  Buffer workspace_;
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
      lengths_(inputs.lengths()),
      layout_(inputs, placement),
      q_(gpu, layout_.q_bytes),
      k_(gpu, layout_.k_bytes, placement.pool_address),
      v_(gpu, layout_.v_bytes),
      bias_(gpu, layout_.bias_bytes),
      o_(gpu, layout_.o_bytes),
      lse_(gpu, layout_.lse_bytes),
      call_(layout_.call),
      small_arrays_(upload_small_arrays(gpu, inputs, layout_, call_)) {
  upload_rows(inputs, layout_, q_, bias_);
  upload_keys(inputs, layout_, k_, v_);
  // The C API takes an empty tensor as null.
  const auto place = [](attune_tensor& tensor, const Buffer& buffer, bool empty) {
    tensor.data = empty ? nullptr : offset_by(tensor.data, buffer.address());
  };
  const bool no_queries = call_.queries.tokens == 0,
             no_keys = call_.kv.pages + call_.kv.sequences.tokens == 0;
  place(call_.q, q_, no_queries);
  place(call_.kv.k, k_, no_keys);
  place(call_.kv.v, layout_.v_shares_k_buffer ? k_ : v_, no_keys || layout_.problem.v_in_k);
  place(call_.bias, bias_, layout_.problem.bias == BiasType::kNone);
  place(call_.o, o_, no_queries);
  call_.lse.data = static_cast<const float*>(lse_.pointer());
  if (no_queries) call_.lse = {};
}

void DeviceBatch::launch(const LoadedKernel& kernel, int splits, Dispatch dispatch) {
  Execution run(gpu_, kernel, layout_, call_, splits);
  if (dispatch == Dispatch::kGraph) {
    const Stream stream(gpu_.device());
    run.call.stream = stream.handle();
    const DriverObject graph = stream.capture([&] { enqueue(run.program, run.call); });
    stream.replay(graph);
    stream.replay(graph);
    gpu_.synchronize();
    return;
  }
  if (dispatch == Dispatch::kScrambled && gpu_.info().simulated) {
    gpu_.reverse_waves(true);
    for (const Launch& launch : run.program.launches) {
      const Grid grid =
          launch.grid({static_cast<uint32_t>(call_.batch), query_tokens(call_.batch, call_.queries)});
      for (const auto& share : shares_of(grid)) run.enqueue_part(launch, share);
    }
  } else {
    enqueue(run.program, run.call);
  }
  gpu_.synchronize();
}

void DeviceBatch::launch(const LoadedKernel& kernel, int splits, std::span<const Row> only) {
  const Execution run(gpu_, kernel, layout_, call_, splits);
  for (const Launch& launch : run.program.launches) {
    const auto workgroups = [&] {
      if (launch.role == Role::kList) return std::vector<WorkgroupId>{};
      if (run.program.list)
        return listed_workgroups(run.read_list(), run.program.constants, launch.role, only);
      return grid_workgroups(
          {kernel.kernel(), layout_.bounds, layout_.max_tokens_q, splits}, launch.role,
          kernel.kernel().balances_splits && splits > 1 && with_lengths({}, lengths_).is_mixed(), only);
    };
    run.enqueue_part(launch, workgroups());
  }
  gpu_.synchronize();
}

HostList DeviceBatch::list_for(const LoadedKernel& kernel, int splits) {
  const Execution run(gpu_, kernel, layout_, call_, splits);
  run.enqueue_part(run.program.launches.front(), {});
  return run.read_list();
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
      layout_, rows, [&](uint64_t offset, auto out) { o.take(offset, out); },
      [&](uint64_t offset, auto out) { lse.take(offset, out); });
  o.require_only_poison("O");
  lse.require_only_poison("LSE");
  return results;
}

Results DeviceBatch::read(std::span<const Row> rows) const {
  return decode_rows(
      layout_, rows, [&](uint64_t offset, auto out) { o_.read(offset, out); },
      [&](uint64_t offset, auto out) { lse_.read(offset, out); });
}

Results run(const Gpu& gpu, const Kernel& kernel, const Inputs& inputs, const Placement& placement,
            int splits) {
  DeviceBatch batch(gpu, inputs, placement);
  batch.launch(LoadedKernel(gpu.device(), kernel), splits);
  return batch.read_all();
}

}  // namespace attune
