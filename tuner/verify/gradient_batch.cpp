#include "tuner/verify/gradient_batch.h"

#include <algorithm>
#include <cstring>

#include "core/integer.h"
#include "runtime/backward_program.h"
#include "tuner/verify/elements.h"

namespace attune {
namespace {

constexpr int kFloatBytes = sizeof(float);

Placement with_strides(Placement placement, Strides strides) {
  placement.strides = strides;
  return placement;
}

int64_t outer_of(const Call& call, const attune_sequences& sequences) {
  return sequences.cu_seqlens != nullptr ? 1 : call.batch;
}

attune_lse placed(attune_lse lse, const Buffer& buffer) {
  lse.data = static_cast<const float*>(buffer.pointer());
  return lse;
}

uint64_t workspace_bytes(const BackwardProgram& program, const Call& call, int room_tiles) {
  if (room_tiles == kAllRoom) return program.workspace_bytes();
  if (room_tiles == 0) return program.least_workspace_bytes();
  const Problem& problem = program.plan.problem;
  const int tile = program.kernel.kernel().keys_per_workgroup;
  const attune_sequences& keys = call.kv.sequences;
  const int64_t slots = round_up(keys.tokens, tile) + (keys.cu_seqlens != nullptr ? call.batch * tile : 0);
  const int64_t chains = outer_of(call, keys) * program.plan.bounds.heads_kv * program.splits;
  const int key_bytes = partial_gradient_bytes(problem) +
                        room_tiles * spilled_tile_rows(problem) * element_bytes(problem.dtype);
  return program.least_workspace_bytes() + chains * slots * key_bytes;
}

}  // namespace

GradientBatch::GradientBatch(const Gpu& gpu, const Inputs& inputs, const Placement& placement,
                             const GradientCall& options)
    : gpu_(gpu),
      options_(options),
      lengths_(inputs.lengths()),
      forward_(gpu, inputs, placement),
      places_(inputs, with_strides(placement, options.strides)),
      d_q_(gpu, places_.q_bytes),
      d_k_(gpu, places_.k_bytes),
      d_v_(gpu, places_.v_bytes),
      call_(forward_.call()) {
  const Problem& problem = inputs.problem();
  const auto add = [&](Gradient gradient, const Buffer& buffer, attune_tensor tensor,
                       const attune_sequences& axis, int heads, int channels) {
    outputs_[gradient] = {&buffer, tensor,   outer_of(call_, axis),       axis.tokens,
                          heads,   channels, element_bytes(problem.dtype)};
    place(tensor, buffer, axis.tokens == 0);
    return tensor;
  };
  const Shape& shape = inputs.shape();
  const attune_kv& kv = places_.call.kv;
  gradients_.d_q = add(Gradient::kQ, d_q_, places_.call.q, call_.queries, shape.heads_q, problem.head_dim);
  gradients_.d_k = add(Gradient::kK, d_k_, kv.k, call_.kv.sequences, shape.heads_kv, problem.head_dim);
  gradients_.d_v = add(Gradient::kV, places_.v_shares_k_buffer ? d_k_ : d_v_, kv.v, call_.kv.sequences,
                       shape.heads_kv, problem.head_dim_v);
  upload_output_gradients(inputs);
  if (options.optional_outputs) add_optional_outputs(inputs);
}

void GradientBatch::upload_output_gradients(const Inputs& inputs) {
  attune_tensor& tensor = gradients_.d_o = places_.call.o;
  if (repeats_heads(options_.d_o_repeats)) tensor.head_stride_bytes = 0;
  if (repeats_tokens(options_.d_o_repeats)) tensor.outer_stride_bytes = tensor.token_stride_bytes = 0;
  Staging d_o(inputs.problem().dtype), d_lse(inputs.problem().dtype);
  bool has_d_lse = false;
  for (const Row& row : inputs.rows()) {
    const auto given = inputs.upstream(row);
    d_o.put(places_.query_offset(tensor, row), given.d_o);
    d_lse.put_float(places_.lse_offset(row), given.d_lse);
    has_d_lse |= given.d_lse != 0;
  }
  d_o.upload(d_o_ = Buffer(gpu_, places_.o_bytes));
  place(tensor, d_o_, call_.queries.tokens == 0);
  if (!has_d_lse) return;
  d_lse.upload(d_lse_ = Buffer(gpu_, places_.lse_bytes));
  gradients_.d_lse = placed(places_.call.lse, d_lse_);
}

void GradientBatch::add_optional_outputs(const Inputs& inputs) {
  const int heads = inputs.shape().heads_q, width = inputs.shape().seqlen_kv;
  if (inputs.problem().sinks) {
    d_sinks_ = Buffer(gpu_, int64_t{heads} * kFloatBytes);
    outputs_[Gradient::kSinks] = {&d_sinks_, {.head_stride_bytes = kFloatBytes}, 1, 1, heads, 1, kFloatBytes};
    gradients_.d_sinks = static_cast<float*>(d_sinks_.pointer());
  }
  const int64_t outer = outer_of(call_, call_.queries), tokens = call_.queries.tokens;
  if (tokens == 0) return;
  delta_ = Buffer(gpu_, places_.lse_bytes);
  outputs_[Gradient::kDelta] = {&delta_, as_tensor(places_.call.lse), outer, tokens, heads, 1, kFloatBytes};
  gradients_.delta = placed(places_.call.lse, delta_);

  if (inputs.problem().bias == BiasType::kNone || width == 0) return;
  const int gap_bytes = options_.strides == Strides::kPadded ? kFloatBytes : 0;
  const int64_t row_bytes = int64_t{width} * kFloatBytes + gap_bytes,
                sequence_bytes = heads * tokens * row_bytes;
  d_bias_ = Buffer(gpu_, outer * sequence_bytes - gap_bytes);
  gradients_.d_bias = {nullptr, outer > 1 ? sequence_bytes : 0, row_bytes, tokens * row_bytes};
  outputs_[Gradient::kBias] = {&d_bias_, gradients_.d_bias, outer, tokens, heads, width, kFloatBytes};
  place(gradients_.d_bias, d_bias_, /*empty=*/false);
  call_.mask_width = width;
}

std::vector<Role> GradientBatch::launch(const LoadedKernel& kernel, int splits, Dispatch dispatch) {
  const Description plan(layout().plan_desc());
  const BackwardProgram program{kernel, plan, usable_backward_splits(plan.problem, plan.bounds, splits),
                                options_.spilling};
  const Buffer workspace(gpu_, workspace_bytes(program, call_, options_.room_tiles));
  Call call = call_;
  call.workspace = workspace.pointer();
  call.workspace_bytes = workspace.size_bytes();
  std::vector<Role> launched;
  const Dispatcher dispatcher(gpu_, dispatch);
  dispatcher.run([&](void* stream) {
    for_each_launch(program, call, gradients_, [&](Role role, Grid grid, const void* argument) {
      launched.push_back(role);
      dispatcher.in_shares(grid, [&] { kernel.function(role).launch(grid, argument, stream); });
    });
  });
  return launched;
}

uint64_t GradientBatch::offset_of(Gradient gradient, const Row& row) const {
  if (gradient == Gradient::kK) return places_.key_offset(row.sequence, row.position, row.head);
  if (gradient == Gradient::kV) return places_.value_offset(row.sequence, row.position, row.head);
  return places_.query_offset(outputs_.at(gradient).tensor, row);
}

std::vector<double> GradientBatch::decoded(const Output& output, std::span<const std::byte> bytes) const {
  std::vector<double> values;
  for (size_t at = 0; at < bytes.size(); at += output.value_bytes) {
    uint32_t bits = 0;
    std::memcpy(&bits, &bytes[at], output.value_bytes);
    values.push_back(output.value_bytes == kFloatBytes ? std::bit_cast<float>(bits)
                                                       : decode(places_.problem.dtype, bits));
  }
  return values;
}

Gradients GradientBatch::read_all() const {
  Gradients gradients;
  std::map<const Buffer*, Snapshot> snapshots;
  for (const auto& [gradient, output] : outputs_) {
    Snapshot& snapshot = snapshots.try_emplace(output.buffer, *output.buffer).first->second;
    std::map<uint64_t, std::vector<double>> rest;  // By offset.
    std::vector<std::byte> bytes(size_t{1} * output.values * output.value_bytes);
    for (int64_t token = 0; token < output.outer * output.tokens; ++token) {
      for (int head = 0; head < output.heads; ++head) {
        const uint64_t offset =
            address_of(output.tensor.data) +
            row_offset_bytes(output.tensor, token / output.tokens, token % output.tokens, head);
        snapshot.take(offset, bytes);
        rest[offset] = decoded(output, bytes);
      }
    }
    const std::vector<Lengths> lengths = gradient == Gradient::kSinks ? std::vector{Lengths{1, 1}} : lengths_;
    for (int sequence = 0; sequence < std::ssize(lengths); ++sequence) {
      const Lengths length = lengths[sequence];
      for (int index = 0; index < (is_by_key(gradient) ? length.kv : length.q) * output.heads; ++index) {
        const Row row{sequence, index / output.heads, index % output.heads};
        std::vector<double>& values = rest.at(offset_of(gradient, row));
        const auto end = gradient == Gradient::kBias ? values.begin() + length.kv : values.end();
        gradients[gradient][row].assign(values.begin(), end);
        values.erase(values.begin(), end);
      }
    }
    for (const auto& [offset, values] : rest) {
      if (std::ranges::count(values, 0) == std::ssize(values)) continue;
      throw StrayWrite("the row at byte " + std::to_string(offset) + " of " + to_string(gradient) +
                       " is not 0 outside the sequences");
    }
  }
  for (const auto& [gradient, output] : outputs_)
    snapshots.at(output.buffer).require_only_poison(to_string(gradient));
  return gradients;
}

Gradients GradientBatch::read(std::span<const Row> queries, std::span<const Row> keys) const {
  Gradients gradients;
  for (Gradient gradient : kTensorGradients) {
    const Output& output = outputs_.at(gradient);
    std::vector<std::byte> bytes(size_t{1} * output.values * output.value_bytes);
    for (const Row& row : gradient == Gradient::kQ ? queries : keys) {
      output.buffer->read(offset_of(gradient, row), bytes);
      gradients[gradient][row] = decoded(output, bytes);
    }
  }
  return gradients;
}

}  // namespace attune
