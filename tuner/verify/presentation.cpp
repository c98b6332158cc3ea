#include "tuner/verify/presentation.h"

#include <algorithm>

#include "tuner/verify/gradient_cases.h"
#include "tuner/verify/made_up_functions.h"

namespace attune {
namespace {

using expr::Op;

// Where a piece's queries and keys lie in its sequence.
struct Extent {
  int leading_queries = 0;
  int keys = 0;  // Of the subject's.
  Lengths lengths;
};

// Dropout's mask and the backward pass's bands count queries from the sequence's first.
bool numbers_queries(const Problem& problem) { return problem.dropout || problem.backward(); }

bool functions_use(const Problem& problem, std::initializer_list<expr::Op> leaves) {
  return std::ranges::any_of(
      leaves, [&](expr::Op leaf) { return problem.score_mod.uses(leaf) || problem.mask_mod.uses(leaf); });
}

bool is_square(const Inputs& subject) { return subject.shape().seqlen_q == subject.shape().seqlen_kv; }

Extent extent_of(const Inputs& subject, const Piece& piece) {
  if (piece.stranger) return {.lengths = *piece.stranger};
  const Lengths all = subject.lengths().front();
  const bool top_left = subject.problem().corner == Corner::kTopLeft;
  const bool pads_queries = top_left || (numbers_queries(subject.problem()) && is_square(subject));
  const int leading = pads_queries ? piece.left_padding : 0;
  const int keys = top_left ? all.kv : all.kv - (all.q - piece.end_query);
  return {leading,
          keys,
          {leading + piece.end_query - piece.first_query + piece.right_padding,
           piece.left_padding + keys + piece.right_padding}};
}

class Shard {
 public:
  Shard(const Inputs& subject, const Presentation& presentation)
      : subject_(subject),
        first_q_(presentation.first_head),
        heads_q_(presentation.heads == 0 ? subject.shape().heads_q : presentation.heads),
        first_kv_(first_q_ / subject.shape().group_size()),
        heads_kv_(std::max(heads_q_ / subject.shape().group_size(), 1)) {}

  Inputs batch_of(const Problem& problem, const Presentation& presentation) const {
    std::vector<Lengths> lengths;
    lengths.reserve(presentation.pieces.size());
    for (const Piece& piece : presentation.pieces) lengths.push_back(extent_of(subject_, piece).lengths);
    Inputs batch(problem, heads_q_, heads_kv_, lengths);
    batch.randomize(presentation.placement.seed);
    batch.scalars = subject_.scalars;
    batch.scalars.dropout_first_head += first_q_;
    batch.dropout_seed = subject_.dropout_seed;
    batch.dropout_sequence_ids.assign(lengths.size(), subject_.dropout_sequence_id(0));
    std::copy_n(&subject_.sinks[first_q_], heads_q_, batch.sinks.begin());
    for (int sequence = 0; sequence < batch.shape().batch; ++sequence) {
      if (presentation.pieces[sequence].stranger) continue;
      copy_keys(presentation.pieces[sequence], batch, sequence);
      copy_queries(presentation.pieces[sequence], batch, sequence);
    }
    batch.functions = subject_.functions;
    if (problem.has_block_map())
      batch.functions.block_map =
          block_map_of_mask(problem, with_lengths(batch.shape(), lengths), batch.functions);
    if (problem.backward()) copy_upstream(presentation, batch);
    return batch;
  }

  Gradients results_of(const Piece& piece, const Gradients& batch, int sequence) const {
    const Extent extent = extent_of(subject_, piece);
    Gradients gradients;
    for (Gradient gradient : kTensorGradients) {
      const bool by_key = is_by_key(gradient);
      const int padding = by_key ? piece.left_padding : extent.leading_queries;
      for (int position = 0; position < (by_key ? extent.keys : piece.end_query); ++position) {
        for (int head = 0; head < (by_key ? heads_kv_ : heads_q_); ++head) {
          gradients[gradient][{0, position, (by_key ? first_kv_ : first_q_) + head}] =
              batch.at(gradient).at({sequence, padding + position, head});
        }
      }
    }
    return gradients;
  }

  Results results_of(const Piece& piece, const Results& batch, int sequence) const {
    Results results;
    for (int position = piece.first_query; position < piece.end_query; ++position) {
      for (int head = 0; head < heads_q_; ++head) {
        results[{0, position, first_q_ + head}] = batch.at({sequence, position_in(piece, position), head});
      }
    }
    return results;
  }

 private:
  int position_in(const Piece& piece, int position) const {
    return extent_of(subject_, piece).leading_queries + position - piece.first_query;
  }

  void copy_keys(const Piece& piece, Inputs& batch, int sequence) const {
    std::ranges::fill(batch.key_mask(sequence), 0);
    batch.second_pool_keys[sequence] = subject_.second_pool_keys[0];
    for (int key = 0; key < extent_of(subject_, piece).keys; ++key) {
      const int to = piece.left_padding + key;
      if (!batch.key_mask(sequence).empty()) batch.key_mask(sequence)[to] = subject_.keeps(0, key);
      for (int head = 0; head < heads_kv_; ++head) {
        std::ranges::copy(subject_.k(0, key, first_kv_ + head), batch.k(sequence, to, head).begin());
        std::ranges::copy(subject_.v(0, key, first_kv_ + head), batch.v(sequence, to, head).begin());
      }
    }
    for (int head = 0; head < heads_kv_; ++head) {
      batch.k_descale(sequence, head) = subject_.k_descale(0, first_kv_ + head);
      batch.v_descale(sequence, head) = subject_.v_descale(0, first_kv_ + head);
    }
  }

  void copy_queries(const Piece& piece, Inputs& batch, int sequence) const {
    const auto copy_columns = [&](auto from, auto to) {
      if (!from.empty())
        std::copy_n(from.begin(), extent_of(subject_, piece).keys, to.begin() + piece.left_padding);
    };
    for (int position = piece.first_query; position < piece.end_query; ++position) {
      const int to = position_in(piece, position);
      copy_columns(subject_.tree_mask(0, position), batch.tree_mask(sequence, to));
      for (int head = 0; head < heads_q_; ++head) {
        std::ranges::copy(subject_.q(0, position, first_q_ + head), batch.q(sequence, to, head).begin());
        copy_columns(subject_.bias(0, position, first_q_ + head), batch.bias(sequence, to, head));
      }
    }
    for (int head = 0; head < heads_q_; ++head) {
      batch.alibi_slopes(sequence, head) = subject_.alibi_slopes(0, first_q_ + head);
      batch.q_descale(sequence, head) = subject_.q_descale(0, first_q_ + head);
    }
  }

  void copy_upstream(const Presentation& presentation, Inputs& batch) const {
    give_forward_results(batch);
    for (const Row& row : batch.rows()) {
      const Piece& piece = presentation.pieces[row.sequence];
      if (piece.stranger) continue;
      const int position = row.position - position_in(piece, 0);
      const auto to = batch.upstream(row);
      std::ranges::fill(to.d_o, 0);
      if (position < 0 || position >= piece.end_query) continue;
      const auto from = subject_.upstream({0, position, first_q_ + row.head});
      std::ranges::copy(from.o, to.o.begin());
      std::ranges::copy(from.d_o, to.d_o.begin());
      to.lse = from.lse;
      to.d_lse = from.d_lse;
    }
  }

  const Inputs& subject_;
  int first_q_, heads_q_, first_kv_, heads_kv_;
};

int bound_for_groups(const Kernel& kernel, const Layout& layout) {
  Shape bounds = layout.bounds;
  for (KernelArgs args; bounds.seqlen_kv <= kMaxSeqlen / 2 && args.splits_own_groups == 0;) {
    bounds.seqlen_kv = std::max(2 * bounds.seqlen_kv, 1 << 16);
    LaunchGeometry(kernel, bounds, layout.max_tokens_q, 2).bind(args, 0);
  }
  return bounds.seqlen_kv;
}

// `batch` is a DeviceBatch or a GradientBatch.
auto launch_and_read(const Gpu& gpu, const Kernel& kernel, const Presentation& presentation,
                     const Shard& shard, auto& batch) {
  try {
    batch.launch(LoadedKernel(gpu.device(), kernel), presentation.splits, presentation.dispatch);
  } catch (const DeviceError& error) {
    throw DeviceError(kernel.schedule + " on " + to_string(presentation) + ": " + error.what());
  }
  auto all = batch.read_all();
  std::vector<decltype(all)> results;
  for (int sequence = 0; sequence < std::ssize(presentation.pieces); ++sequence) {
    if (!presentation.pieces[sequence].stranger)
      results.push_back(shard.results_of(presentation.pieces[sequence], all, sequence));
  }
  return results;
}

}  // namespace

std::string to_string(const Presentation& presentation) {
  const auto pair = [](int first, const char* between, int second) {
    return std::to_string(first) + between + std::to_string(second);
  };
  std::string text;
  for (const Piece& piece : presentation.pieces) {
    text += piece.stranger ? "another " + pair(piece.stranger->q, "x", piece.stranger->kv)
                           : "queries " + pair(piece.first_query, " to ", piece.end_query);
    if (piece.left_padding + piece.right_padding > 0)
      text += " padded " + pair(piece.left_padding, "+", piece.right_padding);
    text += ", ";
  }
  if (presentation.heads > 0)
    text += pair(presentation.heads, " heads from ", presentation.first_head) + ", ";
  if (presentation.gradients) text += to_string(*presentation.gradients) + ", ";
  return text + "splits " + std::to_string(presentation.splits) +
         (presentation.by_groups ? " by groups, " : ", ") + to_string(presentation.dispatch) + ", " +
         to_string(presentation.placement);
}

bool can_drop_first_queries(const Problem& problem) {
  return problem.corner == Corner::kBottomRight && !numbers_queries(problem) &&
         !functions_use(problem, {Op::kQuery, Op::kQueries});
}

bool can_drop_last_queries(const Problem& problem) {
  if (numbers_queries(problem) || !can_pad_right(problem)) return false;
  return problem.corner == Corner::kTopLeft ? !functions_use(problem, {Op::kPosition}) : problem.causal;
}

bool can_pad_left(const Problem& problem, const Inputs& subject) {
  if (functions_use(problem, {Op::kQuery, Op::kKey, Op::kPosition, Op::kQueries, Op::kKeys})) return false;
  return problem.corner == Corner::kBottomRight || !numbers_queries(problem) || is_square(subject);
}

bool can_pad_right(const Problem& problem) { return !functions_use(problem, {Op::kQueries, Op::kKeys}); }
bool can_move_in_batch(const Problem& problem) { return !functions_use(problem, {Op::kBatch}); }
bool can_shard_heads(const Problem& problem) { return !functions_use(problem, {Op::kHead}); }

Presentation whole(const Inputs& subject) { return {.pieces = {{0, subject.shape().seqlen_q}}}; }

std::vector<Results> present(const Gpu& gpu, const Kernel& kernel, const Inputs& subject,
                             const Presentation& presentation) {
  const Shard shard(subject, presentation);
  const Inputs inputs = shard.batch_of(kernel.problem, presentation);
  Placement placement = presentation.placement;
  if (presentation.by_groups) placement.least_bound_kv = bound_for_groups(kernel, Layout(inputs, placement));
  DeviceBatch batch(gpu, inputs, placement);
  return launch_and_read(gpu, kernel, presentation, shard, batch);
}

std::vector<Gradients> present_backward(const Gpu& gpu, const Kernel& kernel, const Inputs& subject,
                                        const Presentation& presentation) {
  const Shard shard(subject, presentation);
  GradientBatch batch(gpu, shard.batch_of(kernel.problem, presentation), presentation.placement,
                      presentation.gradients.value_or(GradientCall{}));
  return launch_and_read(gpu, kernel, presentation, shard, batch);
}

}  // namespace attune
