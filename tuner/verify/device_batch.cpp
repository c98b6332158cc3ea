#include "tuner/verify/device_batch.h"

#include <algorithm>
#include <map>

#include "tuner/verify/elements.h"
#include "tuner/verify/records.h"
#include "tuner/verify/small_arrays.h"
#include "tuner/verify/staging.h"
#include "tuner/verify/workgroups.h"

namespace attune {
namespace {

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

void put_key(const Inputs& inputs, const Layout& layout, int sequence, int key, int head, Staging& pool) {
  const uint64_t offset = layout.key_offset(sequence, key, head);
  const std::span<const float> channels = inputs.k(sequence, key, head);
  if (!layout.problem.has_records()) return pool.put(offset, channels, layout.k_runs);
  const EncodedRecord record =
      encode_record(layout.problem.record, inputs.kv_dtype(sequence, key), key, channels);
  pool.put_bytes(offset, record.row);
  pool.put_bytes(layout.scales_offset(sequence, key, head), record.scales);
}

void upload_keys(const Inputs& inputs, const Layout& layout, Buffer& k_buffer, Buffer& v_buffer,
                 Buffer& second_buffer) {
  const Problem& problem = inputs.problem();
  // Between records, the usual poison makes their scales and tails NaN in either dialect.
  const DataType dtype = problem.has_records() ? DataType::kBf16 : problem.kv_dtype();
  Staging k(dtype), v(dtype), second(dtype);
  Staging& values = layout.v_shares_k_buffer ? k : v;
  for (int sequence = 0; sequence < inputs.shape().batch; ++sequence) {
    if (!inputs.has_data(sequence)) continue;
    for (int head = 0; head < inputs.shape().heads_kv; ++head) {
      const std::vector<bool> listed = inputs.listed_pages(sequence, head);
      for (int key = 0; key < inputs.lengths()[sequence].kv; ++key) {
        if (!inputs.keeps(sequence, key) || !layout.holds(sequence, key)) continue;
        if (problem.lists_pages() && !listed[key / problem.page_size]) continue;
        put_key(inputs, layout, sequence, key, head, layout.is_in_second_pool(sequence, key) ? second : k);
        if (problem.v_in_k) continue;
        values.put(layout.value_offset(sequence, key, head), inputs.v(sequence, key, head), layout.v_runs);
      }
    }
  }
  k.upload(k_buffer);
  v.upload(v_buffer);
  second.upload(second_buffer);
}

void upload_results(const Inputs& inputs, const Layout& layout, Buffer& o_buffer, Buffer& lse_buffer) {
  Staging o(inputs.problem().dtype), lse(inputs.problem().dtype);
  for (const Row& row : inputs.rows()) {
    o.put(layout.query_offset(layout.call.o, row), inputs.upstream(row).o);
    lse.put_float(layout.lse_offset(row), inputs.upstream(row).lse);
  }
  o.upload(o_buffer);
  lse.upload(lse_buffer);
}

// Each `fetch` copies bytes from an offset in its tensor.
Results decode_rows(const Layout& layout, std::span<const Row> rows, const auto& fetch_o,
                    const auto& fetch_lse, const auto& fetch_largest) {
  const Problem& problem = layout.problem;
  Results results;
  std::vector<uint16_t> channels(problem.head_dim_v);
  for (const Row& row : rows) {
    float lse = 0, largest = 0;
    fetch_o(layout.query_offset(layout.call.o, row), std::as_writable_bytes(std::span(channels)));
    fetch_lse(layout.lse_offset(row), std::as_writable_bytes(std::span(&lse, 1)));
    if (problem.largest_scores)
      fetch_largest(layout.lse_offset(row), std::as_writable_bytes(std::span(&largest, 1)));
    RowResult& result = results[row] = {std::vector<double>(channels.size()), lse, largest};
    std::ranges::transform(channels, result.o.begin(),
                           [&](uint16_t bits) { return decode(problem.output_dtype(), bits); });
  }
  return results;
}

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
  ~Execution() { gpu_.select_workgroups({}); }

  void enqueue_one(const Launch& launch) const {
    Program part = program;
    part.launches = {launch};
    enqueue(part, call);
  }

  // The simulator runs only these of its workgroups.
  void enqueue_part(const Launch& launch, std::span<const WorkgroupId> workgroups) const {
    gpu_.select_workgroups(workgroups);
    enqueue_one(launch);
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

}  // namespace

DeviceBatch::DeviceBatch(const Gpu& gpu, const Inputs& inputs, const Placement& placement)
    : gpu_(gpu),
      lengths_(inputs.lengths()),
      layout_(inputs, placement),
      q_(gpu, layout_.q_bytes),
      k_(gpu, layout_.k_bytes, placement.pool_address),
      v_(gpu, layout_.v_bytes),
      second_pool_(gpu, layout_.second_pool_bytes),
      bias_(gpu, layout_.bias_bytes),
      o_(gpu, layout_.o_bytes),
      lse_(gpu, layout_.lse_bytes),
      largest_scores_(gpu, layout_.problem.largest_scores ? layout_.lse_bytes : 0),
      call_(layout_.call),
      small_arrays_(upload_small_arrays(gpu, inputs, layout_, call_)) {
  upload_rows(inputs, layout_, q_, bias_);
  upload_keys(inputs, layout_, k_, v_, second_pool_);
  if (layout_.problem.backward()) upload_results(inputs, layout_, o_, lse_);
  const bool no_queries = call_.queries.tokens == 0,
             no_keys = call_.kv.pages + call_.kv.sequences.tokens == 0;
  place(call_.q, q_, no_queries);
  place(call_.kv.k, k_, no_keys);
  place(call_.kv.v, layout_.v_shares_k_buffer ? k_ : v_, no_keys || layout_.problem.v_in_k);
  place(call_.second_pool.k, second_pool_, !layout_.problem.has_second_pool());
  place(call_.bias, bias_, layout_.problem.bias == BiasType::kNone);
  place(call_.o, o_, no_queries);
  call_.lse.data = static_cast<const float*>(lse_.pointer());
  if (no_queries) call_.lse = {};
  if (no_queries || !layout_.problem.largest_scores) return;
  call_.largest_scores = call_.lse;
  call_.largest_scores.data = static_cast<const float*>(largest_scores_.pointer());
}

void DeviceBatch::launch(const LoadedKernel& kernel, int splits, Dispatch dispatch) {
  Execution run(gpu_, kernel, layout_, call_, splits);
  const Dispatcher dispatcher(gpu_, dispatch);
  dispatcher.run([&](void* stream) {
    run.call.stream = stream;
    if (!dispatcher.scrambles()) return enqueue(run.program, run.call);
    for (const Launch& launch : run.program.launches) {
      const Grid grid =
          launch.grid({static_cast<uint32_t>(call_.batch), query_tokens(call_.batch, call_.queries)});
      dispatcher.in_shares(grid, [&] { run.enqueue_one(launch); });
    }
  });
}

void DeviceBatch::launch(const LoadedKernel& kernel, int splits, std::span<const Row> only) {
  const Execution run(gpu_, kernel, layout_, call_, splits);
  for (const Launch& launch : run.program.launches) {
    const auto workgroups = [&] {
      if (launch.role == Role::kList) return std::vector<WorkgroupId>{};
      if (run.program.list)
        return listed_workgroups(run.read_list(), run.program.constants, launch.role, only);
      const bool is_ragged = with_lengths({}, lengths_).is_mixed() || layout_.problem.has_second_pool();
      return grid_workgroups({kernel.kernel(), layout_.bounds, layout_.max_tokens_q, splits}, launch.role,
                             kernel.kernel().balances_splits && splits > 1 && is_ragged, only);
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
  Snapshot o(o_), lse(lse_), largest(largest_scores_);
  Results results = decode_rows(
      layout_, rows, [&](uint64_t offset, auto out) { o.take(offset, out); },
      [&](uint64_t offset, auto out) { lse.take(offset, out); },
      [&](uint64_t offset, auto out) { largest.take(offset, out); });
  o.require_only_poison("O");
  lse.require_only_poison("LSE");
  largest.require_only_poison("the largest scores");
  return results;
}

Results DeviceBatch::read(std::span<const Row> rows) const {
  return decode_rows(
      layout_, rows, [&](uint64_t offset, auto out) { o_.read(offset, out); },
      [&](uint64_t offset, auto out) { lse_.read(offset, out); },
      [&](uint64_t offset, auto out) { largest_scores_.read(offset, out); });
}

Results run(const Gpu& gpu, const Kernel& kernel, const Inputs& inputs, const Placement& placement,
            int splits) {
  DeviceBatch batch(gpu, inputs, placement);
  batch.launch(LoadedKernel(gpu.device(), kernel), splits);
  return batch.read_all();
}

}  // namespace attune
