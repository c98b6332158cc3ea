// Q, K and V, and where their sequences lie.
#include "tuner/replay/saved_batch.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "tuner/replay/saved_features.h"
#include "tuner/replay/saved_functions.h"
#include "tuner/replay/saved_gradients.h"
#include "tuner/replay/saved_lists.h"

namespace attune {
namespace {

constexpr int64_t kAny = TensorReader::kAny;

Axes dense_axes(const CallOptions& options) {
  switch (options.dense_layout.value_or(DenseLayout::kBshd)) {
    case DenseLayout::kBhsd: return {"BHSD", "[B, H, S, D]"};
    case DenseLayout::kSbhd: return {"SBHD", "[S, B, H, D]"};
    default: return {"BSHD", "[B, S, H, D]"};
  }
}

Axes page_axes(PageLayout layout) {
  switch (layout) {
    case PageLayout::kNhd: return {"BSHD", "[pages, page size, Hk, D]"};
    case PageLayout::kHnd: return {"BHSD", "[pages, Hk, page size, D]"};
    default: return {"BHGSX", "[pages, Hk, D/x, page size, x]"};
  }
}

// Plain bytes are of the fp8 dialect that the flag names.
DataType type_of(const std::string& name, const Tensor& tensor, std::optional<DataType> flag) {
  static const std::map<std::string, DataType> kTypes = {{"BF16", DataType::kBf16},
                                                         {"F16", DataType::kFp16},
                                                         {"F8_E4M3", DataType::kE4m3fn},
                                                         {"F8_E4M3FNUZ", DataType::kE4m3fnuz}};
  if (kTypes.contains(tensor.dtype)) return kTypes.at(tensor.dtype);
  if (tensor.dtype == "U8" && flag && is_fp8(*flag)) return *flag;
  throw InputError(
      fmt::format("{} is {}, and must be BF16, F16, F8_E4M3 or F8_E4M3FNUZ, or else U8 with "
                  "--kv-dtype e4m3fn or e4m3fnuz",
                  name, tensor.dtype));
}

// `total` is the size of what they lead through.
const int32_t* read_offsets(TensorReader& reader, const char* name, int batch, int64_t total,
                            bool to_its_end) {
  const auto* offsets = data_of<int32_t>(&reader.get(name, "I32", {batch + 1}, "[B+1]"));
  bool right = entry_at(offsets, 0) == 0 &&
               (to_its_end ? entry_at(offsets, batch) == total : entry_at(offsets, batch) <= total);
  for (int index = 0; index < batch; ++index)
    right &= entry_at(offsets, index) <= entry_at(offsets, index + 1);
  if (right) return offsets;
  throw InputError(fmt::format("{} must begin at 0, never fall, and end {} {}, the size of its tensor", name,
                               to_its_end ? "at" : "by", total));
}

int length_of(const attune_sequences& sequences, const char* seq_lens_name, int sequence) {
  const int32_t* offsets = sequences.cu_seqlens;
  const int room = offsets != nullptr ? entry_at(offsets, sequence + 1) - entry_at(offsets, sequence)
                                      : static_cast<int>(sequences.tokens);
  if (sequences.seq_lens == nullptr) return room;
  return entry_within(seq_lens_name, sequences.seq_lens, sequence, 0, room, "its place in the tensor");
}

int64_t paged_length(const attune_kv& kv, const Problem& problem, int sequence) {
  const int page_size = problem.keys_per_page_id();
  const bool listed = kv.kv_indptr != nullptr;
  const int64_t pages =
      listed ? entry_at(kv.kv_indptr, sequence + 1) - entry_at(kv.kv_indptr, sequence) : kv.page_ids_size;
  if (kv.sequences.seq_lens != nullptr) {
    return entry_within("seq_lens", kv.sequences.seq_lens, sequence, 0, pages * page_size,
                        listed                   ? "its part of kv_indices"
                        : problem.lists_tokens() ? "its row of token_lists"
                                                 : "its row of block_table");
  }
  if (pages == 0 || kv.kv_last_page_len == nullptr) return pages * page_size;
  return (pages - 1) * page_size +
         entry_within("kv_last_page_len", kv.kv_last_page_len, sequence, 1, page_size, "a last page");
}

void read_queries(SavedBatch& batch, TensorReader& reader, const CallOptions& options) {
  const Tensor& untyped = reader.get("q", "[T, Hq, D]");
  const bool dense = untyped.shape.size() == 4 && !reader.has("cu_seqlens_q");
  const Axes axes = dense ? dense_axes(options) : Axes{"SHD", "[T, Hq, D]"};
  const Tensor& q = reader.get("q", untyped.dtype, axes.shape({}), axes.names);
  batch.problem.dtype = type_of("q", q, options.flags.kv_dtype);
  batch.problem.head_dim = axes.size(q.shape, 'D');
  batch.bounds.heads_q = axes.size(q.shape, 'H');
  batch.args.q = axes.view(data_of(&q), q.shape, batch.problem.dtype);
  attune_sequences& queries = batch.args.queries;
  queries.tokens = axes.size(q.shape, 'S');
  if (dense) {
    batch.bounds.batch = axes.size(q.shape, 'B');
  } else {
    const int64_t entries = reader.get("cu_seqlens_q", "I32", {kAny}, "[B+1]").shape[0];
    batch.bounds.batch = static_cast<int>(std::max<int64_t>(entries - 1, 0));
    queries.cu_seqlens = read_offsets(reader, "cu_seqlens_q", batch.bounds.batch, queries.tokens, true);
  }
  queries.seq_lens = data_of<int32_t>(reader.optional_indices("seq_lens_q", batch.bounds.batch, "[B]"));
}

void place_outputs(SavedBatch& batch, const CallOptions& options) {
  const bool dense = batch.args.queries.cu_seqlens == nullptr;
  const int64_t tokens = batch.args.queries.tokens, heads = batch.bounds.heads_q;
  batch.o_shape = batch.tensors.at("q").shape;
  batch.o_shape.back() = batch.problem.head_dim_v;
  batch.args.o =
      (dense ? dense_axes(options) : Axes{"SHD"}).view(nullptr, batch.o_shape, batch.problem.output_dtype());
  batch.lse_shape =
      dense ? std::vector<int64_t>{batch.bounds.batch, heads, tokens} : std::vector{heads, tokens};
  const int64_t head_stride_bytes = tokens * int64_t{sizeof(float)};
  batch.args.lse = {nullptr, dense ? heads * head_stride_bytes : 0, head_stride_bytes};
}

// `k_axes` are K's. Returns V's head size.
int read_values(SavedBatch& batch, TensorReader& reader, const Axes& k_axes, PageLayout layout) {
  const Tensor& k = batch.tensors.at("k");
  const DataType dtype = batch.problem.kv_dtype();
  const int group = 16 / element_bytes(dtype);
  const Axes axes = layout == PageLayout::kVectorized ? Axes{"BHGDX", "[pages, Hk, page size/x, Dv, x]"}
                    : layout == PageLayout::kVllmClassic
                        ? Axes{"BHDS", "[pages, Hk, Dv, page size]"}
                        : Axes{k_axes.letters, k_axes.names.substr(0, k_axes.names.size() - 1) + "v]"};
  std::map<char, int64_t> sizes = {{'G', batch.problem.page_size / group}, {'X', group}};
  for (char letter : {'B', 'S', 'H'}) {
    if (k_axes.letters.find(letter) != std::string::npos) sizes[letter] = k_axes.size(k.shape, letter);
  }
  const Tensor& v = reader.get("v", k.dtype, axes.shape(sizes), axes.names);
  attune_kv& kv = batch.args.kv;
  kv.v = axes.view(data_of(&v), v.shape, dtype);
  if (layout_of(layout) == KvLayout::kVectorized) {
    kv.v.token_stride_bytes = layout == PageLayout::kVectorized ? axes.stride_bytes(v.shape, dtype, 'G') : 16;
    kv.v_channel_stride_bytes = axes.stride_bytes(v.shape, dtype, 'D');
  }
  return axes.size(v.shape, 'D');
}

void read_page_table(SavedBatch& batch, TensorReader& reader) {
  attune_kv& kv = batch.args.kv;
  const int count = batch.bounds.batch;
  if (reader.has("block_table")) {
    const Tensor& table = reader.get("block_table", "I32", {count, kAny}, "[B, n]");
    reader.get("seq_lens", "[B]");
    kv.page_ids = data_of<int32_t>(&table);
    kv.page_ids_size = table.shape[1];
    kv.page_ids_stride_bytes = table.shape[1] * int64_t{sizeof(int32_t)};
    return;
  }
  const Tensor& list = reader.get("kv_indices", "I32", {kAny}, "[pages in use]");
  kv.page_ids = data_of<int32_t>(&list);
  kv.page_ids_size = list.shape[0];
  kv.kv_indptr = read_offsets(reader, "kv_indptr", count, kv.page_ids_size, false);
  if (reader.has("seq_lens")) return;
  // Without it the last pages count as full, which is seldom what a file that lacks it means.
  if (batch.problem.page_size > 1) reader.get("kv_last_page_len", "[B]");
  kv.kv_last_page_len = data_of<int32_t>(reader.optional_indices("kv_last_page_len", count, "[B]"));
}

void read_keys(SavedBatch& batch, TensorReader& reader, const CallOptions& options) {
  Problem& problem = batch.problem;
  attune_kv& kv = batch.args.kv;
  const bool lists_tokens = reader.has("token_lists");
  const bool paged =
      lists_tokens || reader.has("block_table") || reader.has("kv_indptr") || reader.has("kv_indices");
  const bool dense_queries = batch.args.queries.cu_seqlens == nullptr;
  const bool dense = !paged && !reader.has("cu_seqlens_k");
  if (dense && !dense_queries && !options.dense_layout) {
    throw InputError(
        "the inputs lack cu_seqlens_k, block_table or kv_indptr; for dense K and V, give --dense-layout");
  }
  if (options.dense_layout && !dense && !dense_queries)
    throw InputError("--dense-layout applies only to dense tensors");
  const PageLayout layout = paged ? options.flags.kv_layout : PageLayout::kNhd;

  const Axes axes = paged ? page_axes(layout) : dense ? dense_axes(options) : Axes{"SHD", "[Tk, Hk, D]"};
  problem.record = options.flags.sparse.record.value_or(KvRecord::kPlain);
  if (problem.has_records() && !lists_tokens) throw InputError("--record needs the tensor token_lists");
  if (lists_tokens && layout_of(layout) != KvLayout::kRows)
    throw InputError("token lists cannot read vectorized pages");
  const Tensor& k = reader.get("k", axes.names);
  const DataType dtype = problem.has_records() ? options.flags.kv_dtype.value_or(DataType::kE4m3fn)
                                               : type_of("k", k, options.flags.kv_dtype);
  if (dtype != options.flags.kv_dtype.value_or(dtype)) {
    throw InputError(
        fmt::format("k is {}, and --kv-dtype says {}", to_string(dtype), to_string(*options.flags.kv_dtype)));
  }
  set_kv_dtype(problem, dtype);
  const int group = 16 / element_bytes(dtype);
  if (problem.has_records()) {
    reader.get("k", "U8", axes.shape({{'H', 1}, {'D', layout_of(problem.record).token_bytes()}}), axes.names);
  } else {
    reader.get("k", k.dtype,
               axes.shape({{'B', dense ? batch.bounds.batch : kAny},
                           {'D', problem.head_dim},
                           {'G', problem.head_dim / group},
                           {'X', group}}),
               axes.names);
  }
  batch.bounds.heads_kv = axes.size(k.shape, 'H');
  kv.k = pool_view(problem, k, axes);
  kv.k_group_stride_bytes = axes.stride_bytes(k.shape, dtype, 'G');
  if (paged) {
    problem.kv = KvStorage::kPaged;
    problem.page_size = axes.size(k.shape, 'S');
    if (problem.page_size == 0) throw InputError("the pages of k hold no tokens");
    kv.pages = axes.size(k.shape, 'B');
    if (lists_tokens) {
      read_token_lists(batch, reader, axes, options.flags.sparse);
    } else {
      read_page_table(batch, reader);
    }
  } else {
    kv.sequences.tokens = axes.size(k.shape, 'S');
    if (!dense)
      kv.sequences.cu_seqlens =
          read_offsets(reader, "cu_seqlens_k", batch.bounds.batch, kv.sequences.tokens, true);
  }
  kv.sequences.seq_lens = data_of<int32_t>(reader.optional_indices("seq_lens", batch.bounds.batch, "[B]"));
  kv.kv_starts = data_of<int32_t>(reader.optional_indices("kv_starts", batch.bounds.batch, "[B]"));
  problem.v_in_k = options.v_in_k.has_value();
  if (problem.v_in_k == reader.has("v")) {
    throw InputError("give either the tensor v or, where V is the first DV channels of k, --v-in-k DV");
  }
  problem.head_dim_v = options.v_in_k ? *options.v_in_k : read_values(batch, reader, axes, layout);
}

void read_lengths(SavedBatch& batch) {
  const attune_kv& kv = batch.args.kv;
  batch.bounds.seqlen_q = batch.bounds.seqlen_kv = 0;
  validate(batch.bounds);
  for (int sequence = 0; sequence < batch.bounds.batch; ++sequence) {
    const int64_t keys = batch.problem.paged()
                             ? paged_length(kv, batch.problem, sequence) + second_list_length(batch, sequence)
                             : length_of(kv.sequences, "seq_lens", sequence);
    if (keys > kMaxSeqlen) throw InputError(fmt::format("sequence {} has over 2^30 keys", sequence));
    const int start = kv.kv_starts == nullptr
                          ? 0
                          : entry_within("kv_starts", kv.kv_starts, sequence, 0, keys, "the sequence");
    const Lengths length{length_of(batch.args.queries, "seq_lens_q", sequence),
                         static_cast<int>(keys) - start};
    batch.lengths.push_back(length);
    batch.kv_starts.push_back(start);
    batch.bounds.seqlen_q = std::max(batch.bounds.seqlen_q, length.q);
    batch.bounds.seqlen_kv = std::max(batch.bounds.seqlen_kv, length.kv);
  }
}

}  // namespace

SavedBatch::SavedBatch(Tensors named, const CallOptions& options) : tensors(std::move(named)) {
  TensorReader reader(tensors);
  read_queries(*this, reader, options);
  read_keys(*this, reader, options);
  read_lengths(*this);
  read_features(*this, reader);
  if (reader.has("page_lists") && !problem.lists_tokens()) read_page_lists(*this, reader);
  problem = options.flags.apply(problem);
  read_functions(*this, reader);
  read_dropout(*this, reader, options);
  place_outputs(*this, options);
  read_output_gradients(*this, reader, options);
  reader.refuse_unread();
  // A plan's bounds cover the whole token axis of dense queries.
  if (args.queries.cu_seqlens == nullptr) bounds.seqlen_q = static_cast<int>(args.queries.tokens);
  // A call's length is held to the plan's bound even where no sequence has it.
  if (bounds.batch == 0) bounds.seqlen_kv = static_cast<int>(args.kv.sequences.tokens);
  validate(bounds);
  args.batch = bounds.batch;
  for (const CallField& field : scalar_features()) field.set(args, options.flags.scalar(field));
  args.scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(problem.head_dim)));
}

int64_t SavedBatch::offset_bytes(const attune_tensor& tensor, const Row& row) const {
  const int32_t* offsets = args.queries.cu_seqlens;
  const int token = (offsets != nullptr ? entry_at(offsets, row.sequence) : 0) + row.position;
  return row_offset_bytes(tensor, row.sequence, token, row.head);
}

int64_t SavedBatch::lse_offset_bytes(const Row& row) const { return offset_bytes(as_tensor(args.lse), row); }

int SavedBatch::token_of_key(int sequence, int key) const {
  const int32_t* offsets = args.kv.sequences.cu_seqlens;
  return (offsets != nullptr ? entry_at(offsets, sequence) : 0) + kv_starts[sequence] + key;
}

int32_t SavedBatch::page_of(int sequence, int token) const {
  const attune_kv& kv = args.kv;
  const int64_t first =
      kv.kv_indptr != nullptr ? entry_at(kv.kv_indptr, sequence) : sequence * kv.page_ids_size;
  return entry_at(kv.page_ids, first + token / problem.page_size);
}

bool SavedBatch::has_ids_outside_pool() const {
  for (int sequence = 0; problem.paged() && !problem.lists_tokens() && sequence < bounds.batch; ++sequence) {
    for (int token = 0; token < kv_starts[sequence] + lengths[sequence].kv; token += problem.page_size) {
      if (!is_in_pool(page_of(sequence, token))) return true;
    }
  }
  return false;
}

int32_t entry_within(const char* name, const int32_t* array, int index, int least, int64_t most,
                     const char* holder) {
  const int32_t value = entry_at(array, index);
  if (value >= least && value <= most) return value;
  throw InputError(fmt::format("{}[{}] is {}, and {} holds {}{} tokens", name, index, value, holder,
                               least > 0 ? "from 1 to " : "", most));
}

std::string output_type_name(const Problem& problem) {
  return problem.output_dtype() == DataType::kBf16 ? "BF16" : "F16";
}

}  // namespace attune
