#include "runtime/call.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "runtime/errors.h"

namespace attune {
namespace {

using Situation = CallField::Situation;
using enum Presence;

Presence optional_if(bool has_meaning) { return has_meaning ? kOptional : kRefused; }

Presence optional(const Situation& /*at*/) { return kOptional; }
Presence if_paged(const Situation& at) { return optional_if(at.plan.problem.paged()); }
Presence if_unpaged(const Situation& at) { return optional_if(!at.plan.problem.paged()); }
Presence if_fp8_queries(const Situation& at) { return optional_if(is_fp8(at.plan.problem.dtype)); }
Presence if_fp8_keys(const Situation& at) { return optional_if(is_fp8(at.plan.problem.kv_dtype())); }
Presence if_dropout(const Situation& at) { return optional_if(at.plan.problem.dropout); }
Presence if_page_list(const Situation& at) {
  return optional_if(at.call.kv.kv_indptr != nullptr && at.call.kv.sequences.seq_lens == nullptr &&
                     !at.plan.problem.lists_tokens());
}

Presence queries(const Situation& at) {
  return required_unless(at.call.batch == 0 || at.call.queries.tokens == 0);
}
Presence keys(const Situation& at) {
  const attune_kv& kv = at.call.kv;
  return required_unless(at.call.batch == 0 ||
                         (at.plan.problem.paged() ? kv.pages : kv.sequences.tokens) == 0);
}
Presence values(const Situation& at) { return at.plan.problem.v_in_k ? kMayBeEmpty : keys(at); }
Presence page_ids(const Situation& at) { return required_unless(at.call.kv.page_ids_size == 0); }

Presence with_feature(const Situation& at) {
  return at.plan.problem.*at.field.feature ? kRequired : kRefused;
}
// These have an axis of keys or of queries.
Presence by_key(const Situation& at, bool has_feature) {
  return has_feature ? required_unless(at.call.kv.k.data == nullptr || at.call.q.data == nullptr) : kRefused;
}
Presence mask(const Situation& at) { return by_key(at, at.plan.problem.*at.field.feature); }
Presence bias(const Situation& at) { return by_key(at, at.plan.problem.bias != BiasType::kNone); }

template <int kBytes>
int bytes(const Problem& /*problem*/) {
  return kBytes;
}
int q_chunk(const Problem& problem) { return kChunkChannels * element_bytes(problem.dtype); }
int bias_element(const Problem& problem) { return problem.bias == BiasType::kFp32 ? 4 : 2; }

template <class Value>
constexpr char kTypeCode = std::is_pointer_v<Value>       ? 'P'
                           : std::is_same_v<Value, float> ? 'f'
                           : std::is_unsigned_v<Value>    ? 'Q'
                           : sizeof(Value) == 8           ? 'q'
                                                          : 'i';

// Macros, since only they can turn a member's path into its name, its type and its offset.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FIELD(path) .name = #path, .type = kTypeCode<decltype(Call{}.path)>, .offset = offsetof(Call, path)
#define TO(path) .argument_offset = offsetof(KernelArgs, path), .argument_bytes = sizeof(KernelArgs{}.path)
#define SCORE(flag, bit) .feature = &Problem::flag, .score_bit = bit, .score_bit_name = #bit
#define ARRAY(path, to, ...) {FIELD(path), TO(to), __VA_ARGS__}
#define STRIDE(path, to) {FIELD(path), TO(to), .is_stride = true}
#define WORDS(path, to, rule, ...) ARRAY(path, to, .presence = rule, .alignment = bytes<4>, __VA_ARGS__)
#define TENSOR(path, to, rule, aligned)                                 \
  ARRAY(path.data, to.address, .presence = rule, .alignment = aligned), \
      STRIDE(path.outer_stride_bytes, to.outer_stride_bytes),           \
      STRIDE(path.token_stride_bytes, to.token_stride_bytes),           \
      STRIDE(path.head_stride_bytes, to.head_stride_bytes)
#define HEAD_VALUES(path, to, rule, ...)                                                                   \
  WORDS(path.data, to.address, rule, __VA_ARGS__), STRIDE(path.batch_stride_bytes, to.batch_stride_bytes), \
      STRIDE(path.head_stride_bytes, to.head_stride_bytes)
// NOLINTEND(bugprone-macro-parentheses)

constexpr auto kFields = std::to_array<CallField>({
    {FIELD(struct_size)},
    {FIELD(stream)},
    {FIELD(batch), TO(batch)},
    {FIELD(scale), TO(scale)},

    TENSOR(q, q, queries, q_chunk),
    {FIELD(queries.tokens)},
    WORDS(queries.cu_seqlens, cu_seqlens_q, optional),
    WORDS(queries.seq_lens, seq_lens_q, optional),

    TENSOR(kv.k, k, keys, kv_alignment_bytes),
    TENSOR(kv.v, v, values, kv_alignment_bytes),
    {FIELD(kv.k_group_stride_bytes), TO(k_group_stride_bytes)},
    {FIELD(kv.v_channel_stride_bytes), TO(v_channel_stride_bytes)},
    {FIELD(kv.sequences.tokens)},
    WORDS(kv.sequences.cu_seqlens, cu_seqlens_k, if_unpaged),
    WORDS(kv.sequences.seq_lens, seq_lens, optional),
    WORDS(kv.kv_starts, kv_starts, optional),
    {FIELD(kv.pages)},
    WORDS(kv.page_ids, block_table, page_ids),
    {FIELD(kv.page_ids_size)},
    STRIDE(kv.page_ids_stride_bytes, block_table_stride_bytes),
    WORDS(kv.kv_indptr, kv_indptr, if_paged),
    WORDS(kv.kv_last_page_len, kv_last_page_len, if_page_list),
    HEAD_VALUES(kv.k_descale, k_descale, if_fp8_keys),
    HEAD_VALUES(kv.v_descale, v_descale, if_fp8_keys),

    TENSOR(o, o, queries, bytes<kTensorAlignmentBytes>),
    WORDS(lse.data, lse, optional),
    STRIDE(lse.batch_stride_bytes, lse_batch_stride_bytes),
    STRIDE(lse.head_stride_bytes, lse_head_stride_bytes),
    {FIELD(workspace)},
    {FIELD(workspace_bytes)},

    ARRAY(key_mask, key_mask, .presence = mask, .alignment = bytes<1>, .feature = &Problem::key_mask),
    STRIDE(key_mask_stride_bytes, key_mask_stride_bytes),
    ARRAY(tree_mask, tree_mask, .presence = mask, .alignment = bytes<1>, .feature = &Problem::tree_mask),
    WORDS(tree_mask_offsets, tree_mask_offsets, with_feature, .feature = &Problem::tree_mask),
    {FIELD(tree_mask_bytes), TO(tree_mask_room_bytes)},
    {FIELD(softcap), TO(softcap), SCORE(softcap, ATTUNE_SCORE_SOFTCAP),
     .help = "Scores become X * tanh(score / X)", .samples = {4, 10, 50}},
    HEAD_VALUES(alibi_slopes, alibi_slopes, with_feature, SCORE(alibi, ATTUNE_SCORE_ALIBI)),
    TENSOR(bias, bias, bias, bias_element),
    WORDS(sinks, sinks, with_feature, SCORE(sinks, ATTUNE_SCORE_SINKS)),
    HEAD_VALUES(q_descale, q_descale, if_fp8_queries),
    STRIDE(q_descale_group_stride_bytes, q_descale_group_stride_bytes),
    {FIELD(mask_width)},
    {FIELD(work_list)},
    {FIELD(dropout), TO(dropout), SCORE(dropout, ATTUNE_SCORE_DROPOUT),
     .help = "This share of the weights is dropped", .samples = {0.5, 0.25, 0.1}},
    {FIELD(dropout_first_head), TO(dropout_first_head)},
    ARRAY(dropout_seed, dropout_seed, .presence = with_feature, .alignment = bytes<8>,
          .feature = &Problem::dropout),
    WORDS(dropout_sequence_ids, dropout_sequence_ids, if_dropout),
});

// Laid out as C would, the rows must give each field its offset, up to the part that feature_args reads.
constexpr bool covers_the_struct() {
  size_t end = 0;
  for (const CallField& field : kFields) {
    const size_t size = field.type == 'i' || field.type == 'f' ? 4 : 8;
    if (field.offset != (end + size - 1) / size * size) return false;
    end = field.offset + size;
  }
  return (end + 7) / 8 * 8 == offsetof(Call, captures);
}
static_assert(covers_the_struct(), "every field of attune_launch_args needs its row, in order");

// Of the array in the row before `kIndex`, or-ed together.
template <size_t kIndex>
int64_t strides_from(const Call& call) {
  if constexpr (kIndex == kFields.size() || kFields[kIndex].is_array()) {
    return 0;
  } else {
    return (kFields[kIndex].is_stride ? kFields[kIndex].template get<int64_t>(call) : 0) |
           strides_from<kIndex + 1>(call);
  }
}

// The row is a constant, so that a launch runs straight-line code and not a loop over the table.
template <size_t kIndex>
void bind_field(const Description& plan, const Call& call, KernelArgs& args) {
  constexpr const CallField& kField = kFields[kIndex];
  if constexpr (kField.is_array()) {
    array_arg(kField.name, kField.template get<const void*>(call), kField.presence({kField, plan, call}),
              kField.alignment(plan.problem), strides_from<kIndex + 1>(call));
  } else if constexpr (kField.is_scalar_feature()) {
    const auto value = kField.template get<float>(call);
    if (plan.problem.*kField.feature) {
      require(std::isnormal(value) && value > 0, kField.name, "must be positive and finite");
    } else if (value != 0) {
      refuse(kField.name, (std::string("needs ") + kField.score_bit_name).c_str());
    }
  }
  // Where the argument is narrower, these are the low bytes.
  std::memcpy(reinterpret_cast<char*>(&args) + kField.argument_offset,
              reinterpret_cast<const char*>(&call) + kField.offset, kField.argument_bytes);
}

template <size_t kFirstOffset, size_t kEndOffset>
void bind_between(const Description& plan, const Call& call, KernelArgs& args) {
  [&]<size_t... kIndices>(std::index_sequence<kIndices...>) {
    ((kFields[kIndices].offset >= kFirstOffset && kFields[kIndices].offset < kEndOffset
          ? bind_field<kIndices>(plan, call, args)
          : void()),
     ...);
  }(std::make_index_sequence<kFields.size()>());
}

[[noreturn, gnu::cold]] void refuse_array(std::string_view name, const std::string& cause) {
  if (name.ends_with(".data")) name = name.substr(0, name.rfind('.'));
  throw InputError(std::string(name) + " " + cause);
}

}  // namespace

int kv_alignment_bytes(const Problem& problem) {
  return problem.layout == KvLayout::kVectorized || problem.has_records()
             ? kTensorAlignmentBytes
             : kChunkChannels * element_bytes(problem.kv_dtype());
}

std::span<const CallField> call_fields() { return kFields; }

std::vector<CallField> scalar_features() {
  std::vector<CallField> features;
  std::ranges::copy_if(kFields, std::back_inserter(features), &CallField::is_scalar_feature);
  return features;
}

void copy_scalars(const Problem& problem, const Call& from, Call& to) {
  to.scale = from.scale;
  for (const CallField& field : scalar_features()) {
    if (problem.*field.feature) field.set(to, field.get<float>(from));
  }
}

void bind_fields(const Description& plan, const Call& call, KernelArgs& args) {
  bind_between<0, sizeof(Call)>(plan, call, args);
}

void bind_sequence_fields(const Description& plan, const Call& call, KernelArgs& args) {
  bind_between<offsetof(Call, queries), offsetof(Call, o)>(plan, call, args);
}

void bind_length_fields(const Description& plan, const Call& call, KernelArgs& args) {
  bind_between<offsetof(Call, queries), offsetof(Call, kv)>(plan, call, args);
  bind_between<offsetof(Call, kv.sequences), offsetof(Call, kv.k_descale)>(plan, call, args);
}

uint64_t array_arg(const char* name, const void* data, Presence presence, int alignment, int64_t strides) {
  const auto address = reinterpret_cast<uint64_t>(data);
  if (address == 0 && presence == kRequired) refuse_array(name, "is null");
  if ((address | strides) == 0) return 0;
  if (presence == kRefused) refuse_array(name, "has no meaning for this plan and call");
  if (address == 0 && presence == kOptional) refuse_array(name, "is null, but has a stride");
  if (strides < 0) refuse_array(name, "has a negative stride");
  if (((address | strides) & (alignment - 1)) != 0) {
    const char* cause =
        address % alignment != 0 ? "is not aligned to " : "has a stride that is no multiple of ";
    refuse_array(name, cause + std::to_string(alignment) + " bytes");
  }
  return address;
}

}  // namespace attune
