#include "tuner/verify/placement.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "core/integer.h"
#include "tuner/verify/token_pool.h"

namespace attune {
namespace {

constexpr int kUnusedPages = 2;
constexpr int kVectorBytes = 16;

struct Extents {
  int64_t outer;   // Pages, or a dense tensor's sequences. 1 if packed.
  int64_t tokens;  // In one of those.
  int64_t heads;
  int64_t row_bytes;
};

attune_tensor token_then_head(const Extents& extents, int gap_bytes = 0) {
  const int64_t head_stride = extents.row_bytes + gap_bytes;
  const int64_t token_stride = extents.heads * head_stride + gap_bytes;
  return {nullptr, extents.tokens * token_stride + gap_bytes, token_stride, head_stride};
}

attune_tensor head_then_token(const Extents& extents) {
  const int64_t head_stride = extents.tokens * extents.row_bytes;
  return {nullptr, extents.heads * head_stride, extents.row_bytes, head_stride};
}

enum class Operand { kQ = 1, kK, kV, kO };

attune_tensor strides_of(Operand role, const Extents& extents, Strides strides, DataType dtype, bool dense) {
  const bool is_qk = role == Operand::kQ || role == Operand::kK;
  if (strides == Strides::kAllHeadMajor || (strides == Strides::kHeadMajor && is_qk))
    return head_then_token(extents);
  if (strides == Strides::kTokenMajor && dense) {
    const int64_t token_bytes = extents.heads * extents.row_bytes;
    return {nullptr, token_bytes, extents.outer * token_bytes, extents.row_bytes};
  }
  const int gap_bytes = static_cast<int>(role) * kChunkChannels * element_bytes(dtype);
  return token_then_head(extents, strides == Strides::kPadded ? gap_bytes : 0);
}

// K and V alike fill [page, head] with no gaps inside.
attune_tensor vectorized(const Extents& extents, int64_t token_stride_bytes, int gap_bytes) {
  const int64_t head_stride = extents.tokens * extents.row_bytes + gap_bytes;
  return {nullptr, extents.heads * head_stride + gap_bytes, token_stride_bytes, head_stride};
}

uint64_t end_bytes(const attune_tensor& tensor, const Extents& extents, bool is_vectorized = false) {
  if (extents.outer == 0 || extents.tokens == 0) return 0;
  const int64_t token_stride = is_vectorized ? extents.row_bytes : tensor.token_stride_bytes;
  return address_of(tensor.data) + (extents.outer - 1) * tensor.outer_stride_bytes +
         (extents.tokens - 1) * token_stride + (extents.heads - 1) * tensor.head_stride_bytes +
         extents.row_bytes;
}

uint64_t offset_in(const attune_tensor& tensor, int64_t outer, int64_t token, int head) {
  return address_of(tensor.data) + row_offset_bytes(tensor, outer, token, head);
}

bool has_offsets(Indexing indexing) {
  return indexing == Indexing::kOffsets || indexing == Indexing::kOffsetsAndLengths;
}

std::vector<int32_t> offsets_of(const std::vector<int32_t>& sizes, Indexing indexing) {
  const int gap = indexing == Indexing::kOffsetsAndLengths ? 3 : 0;
  std::vector<int32_t> offsets = {0};
  for (int32_t size : sizes) offsets.push_back(offsets.back() + size + gap);
  return offsets;
}

// None where they follow from the offsets, or one positive number in the call gives them all.
std::vector<int32_t> lengths_to_give(const std::vector<int32_t>& lengths, Indexing indexing) {
  if (indexing == Indexing::kOffsets || lengths.empty()) return {};
  const bool all_equal = lengths[0] > 0 && std::ranges::count(lengths, lengths[0]) == std::ssize(lengths);
  return indexing == Indexing::kUniform && all_equal ? std::vector<int32_t>() : lengths;
}

// The keys before every query's window or chunk, apart from the sink tokens.
KeyRange keys_left_behind(const Inputs& inputs, int sequence) {
  const Lengths length = inputs.lengths()[sequence];
  if (length.q == 0 || inputs.first_kept(sequence) == length.kv) return {};
  const Reach reach = inputs.reach(sequence, 0);
  return {inputs.problem().sink_tokens > 0 ? reach.sinks.end : 0, reach.window.begin};
}

// The strides of a pool that token lists name. Those of V4's records are fixed but for the gaps.
attune_tensor pool_strides(const Problem& problem, const Extents& extents, Strides strides) {
  if (!problem.has_records())
    return strides_of(Operand::kK, extents, strides, problem.kv_dtype(), /*dense=*/false);
  const RecordLayout record = layout_of(problem.record);
  const int gap_bytes = strides == Strides::kPadded ? kVectorBytes : 0;
  if (!record.scales_follow_page())
    return strides == Strides::kAllHeadMajor ? head_then_token(extents) : token_then_head(extents, gap_bytes);
  const int64_t head_stride = round_up(extents.tokens * record.token_bytes(), record.row_bytes) + gap_bytes;
  return {nullptr, extents.heads * head_stride, record.row_bytes, head_stride};
}

uint64_t pool_bytes(const Problem& problem, const attune_tensor& pool, const Extents& extents) {
  const bool scales_follow = problem.has_records() && layout_of(problem.record).scales_follow_page();
  return end_bytes(pool, extents) + (scales_follow ? extents.tokens * RecordLayout::kScaleRowBytes : 0);
}

}  // namespace

std::string to_string(const Placement& placement) {
  std::string text = to_string(placement.strides) + " strides, q by " + to_string(placement.q_indexing);
  if (placement.kv_indexing) text += ", KV by " + to_string(*placement.kv_indexing);
  text += ", open page size " + std::to_string(placement.page_size);
  if (placement.slack_tokens > 0) text += ", slack " + std::to_string(placement.slack_tokens);
  if (placement.least_bound_kv > 0) text += ", bound " + std::to_string(placement.least_bound_kv);
  if (placement.understated) text += ", understated";
  if (placement.classic) text += ", classic";
  if (placement.overruns) text += ", overruns";
  if (!placement.kv_starts.empty()) text += ", starts";
  for (int start : placement.kv_starts) text += " " + std::to_string(start);
  return text;
}

int page_size_of(const Problem& problem, const Placement& placement) {
  if (!problem.paged() || problem.page_size != kAnyPageSize) return problem.page_size;
  if (problem.layout == KvLayout::kRows) return placement.page_size;
  return round_up(placement.page_size, kVectorBytes / element_bytes(problem.kv_dtype()));
}

Layout::Layout(const Inputs& inputs, const Placement& placement)
    : problem(inputs.problem()),
      strides(placement.strides),
      bounds(inputs.shape()),
      understated(placement.understated),
      kv_starts(placement.kv_starts) {
  if (!kv_starts.empty() && (!takes_kv_starts(inputs.problem()) || std::ssize(kv_starts) != bounds.batch)) {
    throw InputError("kv_starts needs an entry for each sequence, and a kernel with no fixed page size");
  }
  problem.page_size = page_size_of(problem, placement);
  call.batch = bounds.batch;
  place_queries(inputs, placement);
  if (inputs.problem().bias != BiasType::kNone) place_bias(inputs, placement);
  place_keys(inputs, placement);
}

void Layout::place_queries(const Inputs& inputs, const Placement& placement) {
  std::vector<int32_t> lengths;
  for (const Lengths& length : inputs.lengths()) lengths.push_back(length.q);
  seq_lens_q = lengths_to_give(lengths, placement.q_indexing);
  bounds.seqlen_q += placement.slack_tokens;
  const bool dense = !has_offsets(placement.q_indexing);
  if (!dense) cu_seqlens_q = offsets_of(lengths, placement.q_indexing);
  max_tokens_q = dense ? bounds.batch * bounds.seqlen_q : cu_seqlens_q.back() + placement.slack_tokens;

  const Extents q{dense ? bounds.batch : 1, dense ? bounds.seqlen_q : max_tokens_q, bounds.heads_q,
                  problem.head_dim * element_bytes(problem.dtype)};
  const Extents o{q.outer, q.tokens, q.heads, problem.head_dim_v * element_bytes(problem.output_dtype())};
  call.q = strides_of(Operand::kQ, q, placement.strides, problem.dtype, dense);
  call.o = strides_of(Operand::kO, o, placement.strides, problem.output_dtype(), dense);
  if (!dense) call.q.outer_stride_bytes = call.o.outer_stride_bytes = 0;
  call.queries.tokens = dense && seq_lens_q.empty() ? inputs.shape().seqlen_q : q.tokens;
  q_bytes = end_bytes(call.q, q);
  o_bytes = end_bytes(call.o, o);

  const int gap = placement.strides == Strides::kPadded ? 1 : 0;
  call.lse.head_stride_bytes = (q.tokens + gap) * sizeof(float);
  call.lse.batch_stride_bytes = dense ? (q.heads + gap) * call.lse.head_stride_bytes : 0;
  lse_bytes = end_bytes(as_tensor(call.lse), {q.outer, q.tokens, q.heads, sizeof(float)});
}

void Layout::place_bias(const Inputs& inputs, const Placement& placement) {
  const bool dense = cu_seqlens_q.empty();
  const Broadcast broadcast = inputs.broadcast();
  // Packed tokens are numbered through the batch, so they share a bias only if all of them do.
  const bool tokens_share = broadcast.tokens && (dense || broadcast.sequences);
  const int entry_bytes = inputs.problem().bias == BiasType::kFp32 ? 4 : 2;
  const int tokens = dense ? bounds.seqlen_q : max_tokens_q;
  const Extents extents{dense && !broadcast.sequences ? bounds.batch : 1, tokens_share ? 1 : tokens,
                        broadcast.heads ? 1 : bounds.heads_q,
                        int64_t{inputs.shape().seqlen_kv} * entry_bytes};
  const bool padded = placement.strides == Strides::kPadded;
  call.bias = padded ? token_then_head(extents, entry_bytes) : head_then_token(extents);
  if (padded) call.bias.data = offset_by(nullptr, entry_bytes);
  if (extents.outer == 1) call.bias.outer_stride_bytes = 0;
  if (tokens_share) call.bias.token_stride_bytes = 0;
  if (broadcast.heads) call.bias.head_stride_bytes = 0;
  bias_bytes = end_bytes(call.bias, extents);
}

void Layout::place_keys(const Inputs& inputs, const Placement& placement) {
  attune_kv& kv = call.kv;
  const Indexing indexing =
      placement.kv_indexing.value_or(problem.paged() ? Indexing::kLengths : Indexing::kOffsets);
  if (problem.lists_tokens()) return place_token_lists(inputs, placement, indexing);
  std::vector<int32_t> slots;
  for (int sequence = 0; sequence < bounds.batch; ++sequence) {
    slots.push_back(inputs.lengths()[sequence].kv + (kv_starts.empty() ? 0 : kv_starts[sequence]));
    bounds.seqlen_kv = std::max(bounds.seqlen_kv, slots.back() + placement.slack_tokens);
  }
  seq_lens = lengths_to_give(slots, indexing);

  const int entry_bytes = element_bytes(problem.kv_dtype());
  const bool dense = !problem.paged() && !has_offsets(indexing);
  Extents k{bounds.batch, bounds.seqlen_kv, bounds.heads_kv, problem.head_dim * entry_bytes};
  if (problem.paged()) {
    k.tokens = problem.page_size;
    index_pages(slots, indexing, placement.slack_tokens);
    k.outer = kv.pages = assign_pages(inputs, placement);
  } else if (!dense) {
    cu_seqlens_k = offsets_of(slots, indexing);
    k.outer = 1;
    k.tokens = cu_seqlens_k.back();
  }
  const bool uniform = !has_offsets(indexing) && seq_lens.empty() && !slots.empty();
  kv.sequences.tokens = uniform ? slots[0] : problem.paged() ? 0 : k.tokens;
  bounds.seqlen_kv = std::max(bounds.seqlen_kv, placement.least_bound_kv);
  const Extents v{k.outer, k.tokens, k.heads, problem.head_dim_v * entry_bytes};

  const bool is_vectorized = problem.layout == KvLayout::kVectorized;
  if (is_vectorized) {
    const int gap_bytes = placement.strides == Strides::kPadded ? kVectorBytes : 0;
    // In a page too long for the usual strides, each token's K is contiguous, and V is not classic.
    const bool too_long = int64_t{problem.page_size} * kVectorBytes > kMaxVectorizedStrideBytes;
    const bool classic = placement.classic && !too_long;
    kv.k = vectorized(k, too_long ? k.row_bytes : kVectorBytes, gap_bytes);
    kv.v = vectorized(v, classic ? kVectorBytes : problem.head_dim_v * kVectorBytes, 2 * gap_bytes);
    kv.k_group_stride_bytes = too_long ? kVectorBytes : problem.page_size * kVectorBytes;
    kv.v_channel_stride_bytes = classic ? problem.page_size * entry_bytes : kVectorBytes;
    k_runs = {kVectorBytes, kv.k_group_stride_bytes};
    v_runs = {entry_bytes, kv.v_channel_stride_bytes};
  } else {
    kv.k = strides_of(Operand::kK, k, placement.strides, problem.kv_dtype(), dense);
    kv.v = strides_of(Operand::kV, v, placement.strides, problem.kv_dtype(), dense);
  }
  v_shares_k_buffer = !problem.v_in_k && (placement.strides == Strides::kInterleavedPages ||
                                          placement.strides == Strides::kInterleavedRows);
  if (v_shares_k_buffer && placement.strides == Strides::kInterleavedRows && !is_vectorized) {
    kv.k = kv.v = head_then_token({k.outer, k.tokens, k.heads, k.row_bytes + v.row_bytes});
    kv.v.data = offset_by(nullptr, k.row_bytes);
  } else if (v_shares_k_buffer) {
    kv.v.data = offset_by(nullptr, kv.k.outer_stride_bytes);
    kv.k.outer_stride_bytes = kv.v.outer_stride_bytes += kv.k.outer_stride_bytes;
  }
  if (!cu_seqlens_k.empty()) kv.k.outer_stride_bytes = kv.v.outer_stride_bytes = 0;
  k_bytes = v_shares_k_buffer ? end_bytes(kv.v, v, is_vectorized) : end_bytes(kv.k, k, is_vectorized);
  v_bytes = v_shares_k_buffer || problem.v_in_k ? 0 : end_bytes(kv.v, v, is_vectorized);
  if (problem.v_in_k) kv.v = {};
}

void Layout::place_token_lists(const Inputs& inputs, const Placement& placement, Indexing indexing) {
  attune_kv& kv = call.kv;
  for (int sequence = 0; sequence < bounds.batch; ++sequence)
    first_pool_keys_.push_back(inputs.first_pool_keys(sequence));
  bounds.seqlen_kv = std::max(bounds.seqlen_kv + placement.slack_tokens, placement.least_bound_kv);
  const auto width_of = [&](const std::vector<int32_t>& lengths, bool are_given) {
    return std::max(
        lengths.empty() ? 0 : std::ranges::max(lengths) + (are_given ? placement.slack_tokens : 0), 1);
  };
  const int row_bytes = problem.has_records() ? layout_of(problem.record).row_bytes
                                              : problem.head_dim * element_bytes(problem.kv_dtype());
  // The sequences with data come first, so that they have their slots to themselves.
  const auto fill_pool = [&](bool is_second, int page_size, std::vector<int32_t>& table,
                             const auto& first_entry) {
    const std::vector<int32_t>& lengths = is_second ? inputs.second_pool_keys : first_pool_keys_;
    int64_t all = 0, least = width_of(lengths, false), with_data = 0;
    for (int sequence = 0; sequence < bounds.batch; ++sequence) {
      all += lengths[sequence];
      with_data += inputs.has_data(sequence) ? lengths[sequence] : 0;
    }
    const int64_t slots =
        placement.shared_slots == 0 ? all : std::max({placement.shared_slots, least, with_data});
    SlotDealer dealer(slots, page_size, /*spares_ends=*/(placement.seed + all) % 4 != 0,
                      placement.seed + is_second);
    std::ranges::fill(table, dealer.spare());
    for (bool has_data : {true, false}) {
      for (int sequence = 0; sequence < bounds.batch; ++sequence) {
        if (inputs.has_data(sequence) != has_data) continue;
        dealer.deal(std::span(table).subspan(first_entry(sequence), lengths[sequence]),
                    inputs.key_mask(sequence).subspan(is_second ? first_pool_keys_[sequence] : 0),
                    placement.overruns);
      }
    }
    return Extents{dealer.pages(), page_size, bounds.heads_kv, row_bytes};
  };

  seq_lens = lengths_to_give(first_pool_keys_, indexing);
  if (has_offsets(indexing)) {
    kv_indptr = offsets_of(first_pool_keys_, indexing);
    block_table.resize(kv.page_ids_size = kv_indptr.back() + placement.slack_tokens);
  } else {
    kv.page_ids_size = width_of(first_pool_keys_, true);
    kv.page_ids_stride_bytes = kv.page_ids_size * int64_t{sizeof(int32_t)};
    block_table.resize(bounds.batch * kv.page_ids_size);
    if (seq_lens.empty() && bounds.batch > 0) kv.sequences.tokens = first_pool_keys_[0];
  }
  const Extents k = fill_pool(false, problem.page_size, block_table,
                              [&](int sequence) { return first_table_entry(sequence); });
  kv.pages = k.outer;
  kv.k = pool_strides(problem, k, placement.strides);
  k_bytes = pool_bytes(problem, kv.k, k);
  if (!problem.v_in_k) {
    const Extents v{k.outer, k.tokens, k.heads, problem.head_dim_v * element_bytes(problem.kv_dtype())};
    kv.v = strides_of(Operand::kV, v, placement.strides, problem.kv_dtype(), /*dense=*/false);
    v_bytes = end_bytes(kv.v, v);
  }
  if (!problem.has_second_pool()) return;

  attune_second_pool& second = call.second_pool;
  second_lengths = lengths_to_give(inputs.second_pool_keys,
                                   indexing == Indexing::kUniform ? indexing : Indexing::kLengths);
  second.slots_size = width_of(inputs.second_pool_keys, !second_lengths.empty());
  const int64_t row_entries = second.slots_size + (placement.strides == Strides::kPadded ? 1 : 0);
  second.slots_stride_bytes = row_entries * int64_t{sizeof(int32_t)};
  second_lists.resize(bounds.batch * row_entries);
  const Extents other = fill_pool(true, placement.second_page_size, second_lists,
                                  [&](int sequence) { return sequence * row_entries; });
  second.pages = other.outer;
  second.page_size = other.tokens;
  second.k = pool_strides(problem, other,
                          placement.strides == Strides::kPadded ? Strides::kDense : placement.strides);
  second_pool_bytes = pool_bytes(problem, second.k, other);
}

// Sizes the table, and fills it with invalid ids.
void Layout::index_pages(const std::vector<int32_t>& slots, Indexing indexing, int slack_tokens) {
  if (has_offsets(indexing)) {
    std::vector<int32_t> pages;
    for (int32_t count : slots) {
      pages.push_back(ceil_div(count, problem.page_size));
      kv_last_page_len.push_back(count == 0 ? 0 : (count - 1) % problem.page_size + 1);
    }
    const bool all_full =
        std::ranges::all_of(slots, [&](int count) { return count % problem.page_size == 0; });
    if (all_full || !seq_lens.empty()) kv_last_page_len.clear();
    kv_indptr = offsets_of(pages, indexing);
    block_table.resize(kv_indptr.back() + ceil_div(slack_tokens, problem.page_size));
    call.kv.page_ids_size = std::ssize(block_table);
  } else {
    const size_t columns = call.kv.page_ids_size = std::max(ceil_div(bounds.seqlen_kv, problem.page_size), 1);
    call.kv.page_ids_stride_bytes = columns * sizeof(int32_t);
    block_table.resize(slots.size() * columns);
  }
  for (size_t entry = 0; entry < block_table.size(); ++entry)
    block_table[entry] = entry % 2 == 0 ? INT32_MAX : -1;
}

// Gives an id to each page that some query may need, and returns the pages in the pool.
int64_t Layout::assign_pages(const Inputs& inputs, const Placement& placement) {
  std::vector<std::pair<int, int>> needed;  // The sequence, and the page's index in it.
  for (int sequence = 0; sequence < bounds.batch; ++sequence) {
    const int start = kv_starts.empty() ? 0 : kv_starts[sequence];
    const int keys = inputs.lengths()[sequence].kv;
    const KeyRange behind = keys_left_behind(inputs, sequence);
    for (int key = 0; key < keys;) {
      const int page = (start + key) / problem.page_size;
      const int end = std::min((page + 1) * problem.page_size - start, keys);
      if (key < behind.begin || end > behind.end) needed.emplace_back(sequence, page);
      key = end;
    }
  }
  std::vector<int32_t> shuffled(needed.size() + kUnusedPages);
  std::iota(shuffled.begin(), shuffled.end(), 0);
  std::ranges::shuffle(shuffled, std::mt19937_64(placement.seed));

  int64_t pool_pages = placement.pages.empty() ? shuffled.size() : 0;
  auto next = shuffled.begin();
  for (const auto& [sequence, page] : needed) {
    const int32_t id = placement.pages.empty() ? *next++ : placement.pages.at(sequence).at(page);
    block_table[first_table_entry(sequence) + page] = id;
    pool_pages = std::max(pool_pages, int64_t{id} + 1);
  }
  return std::max(pool_pages, placement.pool_pages);
}

int64_t Layout::first_table_entry(int sequence) const {
  return kv_indptr.empty() ? sequence * call.kv.page_ids_stride_bytes / int64_t{sizeof(int32_t)}
                           : kv_indptr[sequence];
}

Layout::Slot Layout::slot_of(int sequence, int key) const {
  if (is_in_second_pool(sequence, key)) {
    const attune_second_pool& second = call.second_pool;
    const int32_t slot = second_lists[sequence * second.slots_stride_bytes / sizeof(int32_t) + key -
                                      first_pool_keys_[sequence]];
    return {slot / second.page_size, slot % second.page_size};
  }
  if (problem.lists_tokens()) {
    const int32_t slot = block_table[first_table_entry(sequence) + key];
    return {slot / problem.page_size, slot % problem.page_size};
  }
  const int64_t token = key + (kv_starts.empty() ? 0 : kv_starts[sequence]);
  if (problem.page_size == 0) return {sequence, token + (cu_seqlens_k.empty() ? 0 : cu_seqlens_k[sequence])};
  return {block_table[first_table_entry(sequence) + token / problem.page_size], token % problem.page_size};
}

attune_plan_desc Layout::plan_desc() const {
  attune_plan_desc desc = attune::plan_desc(problem, bounds);
  desc.max_tokens_q = max_tokens_q;
  // The host checks a length that it knows, and the bound on the keys is a mask's or a bias's width.
  const bool has_width = problem.key_mask || problem.bias != BiasType::kNone;
  const bool gives_keys = !seq_lens.empty() || !cu_seqlens_k.empty() || !kv_indptr.empty();
  if (understated && !cu_seqlens_q.empty()) desc.max_seqlen_q = ceil_div(desc.max_seqlen_q, 4);
  if (understated && gives_keys && !has_width) desc.max_seqlen_kv = ceil_div(desc.max_seqlen_kv, 4);
  if (!kv_starts.empty()) desc.options |= ATTUNE_OPTION_KV_STARTS;
  return desc;
}

bool Layout::holds(int sequence, int key) const {
  const int64_t outer = slot_of(sequence, key).outer;
  return outer >= 0 && outer != INT32_MAX;
}

uint64_t Layout::query_offset(const attune_tensor& tensor, const Row& row) const {
  const int64_t token = row.position + (cu_seqlens_q.empty() ? 0 : cu_seqlens_q[row.sequence]);
  return offset_in(tensor, row.sequence, token, row.head);
}

uint64_t Layout::key_offset(int sequence, int key, int head) const {
  const auto [outer, token] = slot_of(sequence, key);
  return offset_in(is_in_second_pool(sequence, key) ? call.second_pool.k : call.kv.k, outer, token, head);
}

uint64_t Layout::scales_offset(int sequence, int key, int head) const {
  const auto [outer, token] = slot_of(sequence, key);
  const uint64_t past_last_row = is_in_second_pool(sequence, key)
                                     ? offset_in(call.second_pool.k, outer, call.second_pool.page_size, head)
                                     : offset_in(call.kv.k, outer, problem.page_size, head);
  return past_last_row + token * RecordLayout::kScaleRowBytes;
}

uint64_t Layout::value_offset(int sequence, int key, int head) const {
  const auto [outer, token] = slot_of(sequence, key);
  const int group = v_runs.bytes == 0 ? 1 : kVectorBytes / v_runs.bytes;
  return offset_in(call.kv.v, outer, token / group, head) + token % group * v_runs.bytes;
}

uint64_t Layout::lse_offset(const Row& row) const { return query_offset(as_tensor(call.lse), row); }

}  // namespace attune
