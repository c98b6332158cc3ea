#include "geometry.h"

#include "core/integer.h"
#include "functions.h"
#include "sparse.h"

namespace attune::binding {
namespace {

Queries queries_of(const Tensor& q, const Options& options) {
  const auto& starts = options.cu_seqlens_q;
  require(starts.has_value() == options.max_seqlen_q.has_value(),
          "cu_seqlens_q and max_seqlen_q go together");
  if (!starts) {
    require(q.rank() == 4, "without cu_seqlens_q, q must be [batch, tokens, heads, dim]");
    return {q.shape[0], q.shape[1], q.shape[1], q.shape[2], q.shape[3]};
  }
  require(q.rank() == 3, "with cu_seqlens_q, q must be [tokens, heads, dim]");
  require(starts->rank() == 1 && starts->shape[0] > 0, "cu_seqlens_q must be [batch + 1]");
  require(*options.max_seqlen_q >= 0, "max_seqlen_q is negative");
  return {starts->shape[0] - 1, q.shape[0], std::min(*options.max_seqlen_q, q.shape[0]), q.shape[1],
          q.shape[2]};
}

Keys rows_of(int32_t storage, const Tensor& k, const Tensor& v, int64_t channels) {
  require_shape("k", k, k.shape.ending(1, {channels}));
  require_shape("v", v, k.shape.ending(1, {v.shape[-1]}));
  return {.storage = storage, .tokens = k.shape[-3], .heads = k.shape[-2], .value_channels = v.shape[-1]};
}

Keys vectorized_pages_of(const Tensor& k, const Tensor& v, int64_t channels) {
  const int64_t pages = k.shape[0], heads = k.shape[1], tokens = k.shape[3];
  const int64_t x = kVectorBytes / k.element_bytes(), channels_v = value_channels(k, v);
  require(channels % x == 0 && tokens % x == 0, "vectorized pages hold whole vectors of channels and tokens");
  require_shape("k", k, {pages, heads, channels / x, tokens, x});
  require_shape("v", v,
                v.rank() == 5 ? Sizes{pages, heads, tokens / x, channels_v, x}
                              : Sizes{pages, heads, channels_v, tokens});
  return {.storage = ATTUNE_KV_VECTORIZED, .tokens = tokens, .heads = heads, .value_channels = channels_v};
}

Keys keys_of(const Tensor& k, const Tensor& v, const Queries& queries, const Options& options) {
  if (options.token_lists) return listed_tokens_of(k, v, queries, options);
  const auto &table = options.block_table, &indices = options.kv_indices;
  require(!table || !indices, "give block_table or kv_indices, and not both");
  require(indices.has_value() == options.kv_indptr.has_value(), "kv_indptr and kv_indices go together");
  require(!table || options.seqlens_k, "block_table needs the keys' lengths");
  Keys keys{};
  if (const auto& page_ids = table ? table : indices) {
    keys = pages_of(k, v, queries.channels);
    require(page_ids->rank() > 0, "page ids need an axis");
    if (__builtin_mul_overflow(keys.tokens, page_ids->shape[-1], &keys.longest)) keys.longest = INT64_MAX;
  } else {
    if (options.cu_seqlens_k) {
      require(k.rank() == 3, "with cu_seqlens_k, k must be [tokens, heads, dim]");
    } else {
      require(k.rank() == 4 && k.shape[0] == queries.batch, "k must be [batch, tokens, heads, dim]");
    }
    keys = rows_of(ATTUNE_KV_PACKED, k, v, queries.channels);
    keys.longest = keys.tokens;
  }
  require(options.max_seqlen_k.value_or(0) >= 0, "max_seqlen_k is negative");
  keys.longest = std::min(keys.longest, options.max_seqlen_k.value_or(keys.longest));
  keys.hold_values = keys.storage != ATTUNE_KV_VECTORIZED &&
                     kernel_channels(v.shape[-1]) < kernel_channels(k.shape[-1]) &&
                     may_share_rows(k, v, options);
  return keys;
}

}  // namespace

int64_t kernel_channels(int64_t channels) {
  constexpr int64_t kLeastChannels = 16;
  return channels == 0 ? 0 : std::max(round_up(channels, kRowChannels), kLeastChannels);
}

Keys pages_of(const Tensor& k, const Tensor& v, int64_t channels) {
  if (k.rank() == 5) return vectorized_pages_of(k, v, channels);
  require(k.rank() == 4, "paged k must be [pages, page size, heads, dim], or vectorized");
  return rows_of(ATTUNE_KV_PAGED, k, v, channels);
}

bool may_share_rows(const Tensor& k, const Tensor& v, const Options& options) {
  return v.data == k.data && v.strides == k.strides && !options.k_new &&
         options.k_descale.has_value() == options.v_descale.has_value();
}

Inputs::Inputs(const Tensor& queries_given, const Tensor& keys_given, const Tensor& values_given,
               const Options& given)
    : q(queries_given), k(keys_given), v(values_given), options(given) {
  require(q.rank() >= 3 && v.rank() >= 3, "q, k and v need axes for tokens, heads and channels");
  require_same_device("k", k, "q", q);
  require_same_device("v", v, "q", q);
  options.require_on_device_of(q);
  require_dtype("q", q, {Dtype::kBf16, Dtype::kFp16, Dtype::kE4m3fn, Dtype::kE4m3fnuz});
  if (options.record == KvRecord::kPlain) require_dtype("k", k, {q.dtype, Dtype::kE4m3fn, Dtype::kE4m3fnuz});
  require_dtype("v", v, {k.dtype});
  queries = queries_of(q, options);
  keys = keys_of(k, v, queries, options);
  check_functions(*this);
  check_sparse(*this);
}

int64_t Inputs::mask_width() const {
  if (!options.max_seqlen_k || (!options.key_mask && !options.bias)) return keys.longest;
  const auto width = [](const std::optional<Tensor>& by_key) {
    return !by_key ? INT64_MAX : by_key->rank() > 0 ? by_key->shape[-1] : 0;
  };
  return std::max(std::min(width(options.key_mask), width(options.bias)), keys.longest);
}

}  // namespace attune::binding
