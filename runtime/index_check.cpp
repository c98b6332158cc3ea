#include "runtime/index_check.h"

#include <vector>

#include "core/integer.h"
#include "runtime/arguments.h"
#include "runtime/errors.h"

namespace attune {
namespace {

constexpr uint64_t kBytesPerSequence = sizeof(BadIndex) + 4 * sizeof(int32_t);

std::string name_of(const BadIndex& bad) {
  const std::string index = "[" + std::to_string(bad.index) + "]";
  switch (bad.subject) {
    case Subject::kQueryOffsets: return "cu_seqlens" + index + " of the queries or new tokens";
    case Subject::kQueryLengths: return "seq_lens" + index + " of the queries or new tokens";
    case Subject::kQueryCount: return "the number of queries";
    case Subject::kKeyOffsets: return "cu_seqlens" + index + " of the keys";
    case Subject::kKeyLengths: return "seq_lens" + index + " of the keys";
    case Subject::kPageOffsets: return "kv_indptr" + index;
    case Subject::kLastPageLengths: return "kv_last_page_len" + index;
    case Subject::kKeyStarts: return "kv_starts" + index;
    case Subject::kKeyCount: return "the number of keys";
    case Subject::kPageIds: return "the page id at " + index;
    case Subject::kTreeMaskOffsets: return "tree_mask_offsets" + index;
    case Subject::kSecondLengths: return "the length of its second list";
    case Subject::kSecondSlots: return "the entry " + index + " of its second list";
    default: throw InputError("the workspace does not hold the result of a check");
  }
}

// feature_args() refuses a pool whose numbers do not fit, before anything is launched.
void describe_second_pool(const attune_second_pool& pool, CheckArgs& check) {
  check.second_list = reinterpret_cast<uint64_t>(pool.slots);
  check.second_list_stride_bytes = pool.slots_stride_bytes;
  check.second_lengths = reinterpret_cast<uint64_t>(pool.seq_lens);
  check.second_list_size = static_cast<int32_t>(pool.slots_size);
  check.second_pool_slots =
      static_cast<int32_t>(static_cast<uint64_t>(pool.pages) * static_cast<uint64_t>(pool.page_size));
}

}  // namespace

uint64_t check_workspace_bytes(const Description& plan) {
  return plan.check_indices ? round_up(plan.bounds.batch * kBytesPerSequence, kTensorAlignmentBytes) : 0;
}

std::optional<CheckArgs> route_through_check(const Description& plan, const Call& call, bool appending,
                                             KernelArgs& args) {
  if (!plan.check_indices) return std::nullopt;
  const uint64_t array_bytes = args.batch * sizeof(int32_t);
  CheckArgs check{{args}};
  check.max_seqlen_q = appending ? INT32_MAX : plan.bounds.seqlen_q;
  check.max_seqlen_kv =
      std::min(plan.problem.lists_pages() ? kMaxSeqlen : plan.bounds.seqlen_kv, args.most_keys);
  check.findings = reinterpret_cast<uint64_t>(call.workspace);
  check.safe_cu_seqlens_q = check.findings + args.batch * sizeof(BadIndex);
  check.safe_seq_lens_q = check.safe_cu_seqlens_q + array_bytes;
  check.safe_seq_lens = check.safe_seq_lens_q + array_bytes;
  check.safe_kv_starts = check.safe_seq_lens + array_bytes;
  check.tokens_q = static_cast<int32_t>(call.queries.tokens);
  check.tokens_kv = static_cast<int32_t>(call.kv.sequences.tokens);
  const int keys_per_id = std::max(plan.problem.keys_per_page_id(), 1);
  check.pages = static_cast<int32_t>(call.kv.pages * (plan.problem.page_size / keys_per_id));
  check.page_ids_size = static_cast<int32_t>(call.kv.page_ids_size);
  check.most_pages = INT32_MAX / keys_per_id;
  check.appending = appending;
  check.tree_mask_bytes = call.tree_mask_bytes;
  describe_second_pool(call.second_pool, check);
  if (args.cu_seqlens_q != 0) args.cu_seqlens_q = check.safe_cu_seqlens_q;
  args.seq_lens_q = check.safe_seq_lens_q;
  args.seq_lens = check.safe_seq_lens;
  args.kv_starts = check.safe_kv_starts;
  return check;
}

void require_no_finding(const Description& plan, const Device& device, void* stream, const void* workspace,
                        int batch) {
  require(plan.check_indices, "the plan", "lacks ATTUNE_OPTION_CHECK_INDICES");
  require_batch(plan, batch);
  require(workspace != nullptr || batch == 0, "workspace", "is null");
  if (device.is_capturing(stream)) {
    throw StatusError(ATTUNE_CAPTURING,
                      "a check's result cannot be read during a graph capture; read it after a replay");
  }
  if (batch == 0) return;
  std::vector<BadIndex> findings(batch);
  DriverCall<void*>(device, "hipStreamSynchronize", "cuStreamSynchronize")(stream);
  DriverCall<void*, const void*, size_t>(device, "hipMemcpyDtoH", "cuMemcpyDtoH_v2")(
      findings.data(), workspace, findings.size() * sizeof(BadIndex));
  for (int sequence = 0; sequence < batch; ++sequence) {
    const BadIndex& bad = findings[sequence];
    if (bad.subject == Subject::kNone) continue;
    throw StatusError(ATTUNE_BAD_INDEX, "sequence " + std::to_string(sequence) + ": " + name_of(bad) +
                                            " is " + std::to_string(bad.value) + ", and must be from " +
                                            std::to_string(bad.least) + " to " + std::to_string(bad.most));
  }
}

}  // namespace attune
