// The sizes of a call, read from its tensors and checked, since the C API sees only addresses.
#pragma once

#include "options.h"

namespace attune::binding {

inline constexpr int kVectorBytes = 16;
inline constexpr int kRowChannels =
    8;  // Head sizes, addresses and strides are multiples of this many elements.

// The next head size that the kernels take.
int64_t kernel_channels(int64_t channels);

struct Queries {
  int64_t batch;
  int64_t tokens;  // The size of the token axis.
  int64_t longest, heads, channels;

  bool operator==(const Queries&) const = default;
};

struct Keys {
  int32_t storage;  // ATTUNE_KV_*
  int64_t tokens;   // In the token axis, which if paged is a page's.
  int64_t longest, heads, value_channels;
  bool hold_values;  // v is a view of k's first channels, as in MLA's absorbed decode.

  bool operator==(const Keys&) const = default;
};

// Vectorized pages are K [N, H, D / x, P, x], with V [N, H, P / x, Dv, x] or vLLM's [N, H, Dv, P].
inline int64_t value_channels(const Tensor& k, const Tensor& v) { return v.shape[k.rank() == 5 ? -2 : -1]; }
inline Dtype out_dtype(const Tensor& q) { return q.element_bytes() == 1 ? Dtype::kBf16 : q.dtype; }
inline Sizes out_shape(const Tensor& q, const Tensor& k, const Tensor& v) {
  return q.shape.ending(1, {value_channels(k, v)});
}
inline Sizes lse_shape(const Tensor& q) { return q.shape.ending(3, {q.shape[-2], q.shape[-3]}); }

// A pool of pages, of any layout, whose keys have that many channels. It has no `longest` yet.
Keys pages_of(const Tensor& k, const Tensor& v, int64_t channels);

// Whether v lies in k's rows, and the kernels may read it there.
bool may_share_rows(const Tensor& k, const Tensor& v, const Options& options);

// A call's inputs, with their sizes.
struct Inputs {
  Inputs(const Tensor& queries_given, const Tensor& keys_given, const Tensor& values_given,
         const Options& given);

  // Where max_seqlen_k is given, a mask or a bias may be wider, and longer sequences then use that.
  int64_t mask_width() const;

  const Tensor &q, &k, &v;
  const Options& options;
  Queries queries;
  Keys keys;
};

}  // namespace attune::binding
