#include "tuner/measure/bench_gradients.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace attune {
namespace {

// One head's, along the token axis. The exponential of a unit normal score has a mean of e^0.5.
std::vector<float> typical_lse(const Inputs& inputs, bool packed) {
  std::vector<float> lse;
  for (const Lengths& length : std::span(inputs.lengths()).first(packed ? inputs.lengths().size() : 1)) {
    for (int position = 0; position < length.q; ++position) {
      const Reach reach = reach_of(inputs.problem(), length, position);
      lse.push_back(std::log(static_cast<float>(reach.size())) + 0.5F);
    }
  }
  return lse;
}

attune_tensor placed_at(const void* data, attune_tensor like) {
  like.data = like.data == nullptr ? nullptr : data;
  return like;
}

}  // namespace

BenchGradients::BenchGradients(const Gpu& gpu, const Inputs& inputs, const Layout& layout, Call& call)
    : lse_(gpu, layout.lse_bytes),
      d_q_(gpu, layout.q_bytes),
      d_k_(gpu, layout.k_bytes),
      d_v_(gpu, layout.v_bytes),
      d_sinks_(gpu, inputs.sinks.size() * sizeof(float)) {
  const std::vector<float> lse = typical_lse(inputs, !layout.cu_seqlens_q.empty());
  lse_.tile(std::as_bytes(std::span(lse)));
  call.lse = layout.call.lse;
  call.lse.data = static_cast<const float*>(lse_.pointer());
}

attune_gradients BenchGradients::for_call(const Call& call, const void* d_o) const {
  return {.struct_size = sizeof(attune_gradients),
          .d_o = placed_at(d_o, call.o),
          .d_q = placed_at(d_q_.pointer(), call.q),
          .d_k = placed_at(d_k_.pointer(), call.kv.k),
          .d_v = placed_at(d_v_.pointer(), call.kv.v),
          .d_sinks = call.sinks == nullptr ? nullptr : static_cast<float*>(d_sinks_.pointer())};
}

float typical_output_size(const Problem& problem, const Shape& shape) {
  const auto keys = static_cast<float>(std::max(problem.keys_in_reach(shape.seqlen_kv), 1));
  return std::min(std::sqrt(std::numbers::e_v<float> / keys), 1.0F);
}

}  // namespace attune
