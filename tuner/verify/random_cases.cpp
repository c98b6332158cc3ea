#include "tuner/verify/random_cases.h"

#include <algorithm>

#include "core/integer.h"
#include "core/work_list.h"
#include "tuner/verify/random_functions.h"

namespace attune {
namespace {

void draw_types_and_sizes(Problem& problem, Arch arch, Dice& dice) {
  problem.dtype = dice.one_in(6) ? fp8_dialect(arch) : dice.pick({DataType::kBf16, DataType::kFp16});
  if (!is_fp8(problem.dtype) && dice.one_in(4)) {
    problem.cache = fp8_dialect(arch) == DataType::kE4m3fnuz ? CacheType::kE4m3fnuz : CacheType::kE4m3fn;
  }
  const auto head_size = [&] { return 8 * dice.between(2, dice.pick({8, 16, 16, 32, 64})); };
  problem.head_dim = head_size();
  problem.head_dim_v = dice.one_in(4) ? head_size() : problem.head_dim;
  problem.v_in_k = problem.head_dim_v <= problem.head_dim && dice.one_in(6);
}

void draw_storage(Problem& problem, Dice& dice) {
  if (dice.one_in(3)) return;
  problem.kv = KvStorage::kPaged;
  problem.page_size = dice.pick({kAnyPageSize, kAnyPageSize, 1, 16, 64, dice.between(2, 200)});
  if (problem.v_in_k || !dice.one_in(3)) return;
  problem.layout = KvLayout::kVectorized;
  const int group = 16 / element_bytes(problem.kv_dtype());
  problem.head_dim = round_up(problem.head_dim, group);
  problem.page_size = round_up(problem.page_size, group);
}

void draw_masks(Problem& problem, Dice& dice) {
  const auto size = [&] { return dice.pick({dice.between(1, 8), dice.between(9, 150), 64}); };
  problem.causal = dice.one_in(2);
  if (dice.one_in(4)) problem.corner = Corner::kTopLeft;
  if (dice.one_in(2)) problem.window_left = size() - 1;
  if (dice.one_in(2)) problem.window_right = size();
  if (dice.one_in(4)) problem.chunk = size();
  if (dice.one_in(2)) problem.sink_tokens = dice.pick({1, 4, dice.between(5, 80)});
  problem.key_mask = dice.one_in(3);
  problem.tree_mask = dice.one_in(5);
}

// Most of the keys must be left for the functions or lists to act on.
void keep_few_masks(Problem& problem, Dice& dice) {
  problem.tree_mask = false;
  if (dice.one_in(4)) return;
  problem.window_left = problem.window_right = kUnbounded;
  problem.chunk = 0;
}

void draw_functions(Problem& problem, bool score, bool mask, Dice& dice) {
  const RandomFunctions functions = random_functions(dice);
  if (score) problem.score_mod = functions.score_mod;
  if (score) problem.softcap = false;
  if (mask) problem.mask_mod = functions.mask_mod;
}

Problem random_token_problem(Arch arch, Dice& dice) {
  Problem problem{.kv = KvStorage::kPaged,
                  .page_size = dice.pick({kAnyPageSize, 1, 64, dice.between(2, 200)}),
                  .softcap = dice.one_in(5),
                  .sinks = dice.one_in(2),
                  .sparsity = Sparsity::kTokens};
  draw_types_and_sizes(problem, arch, dice);
  problem.v_in_k = problem.head_dim_v <= problem.head_dim && !dice.one_in(3);
  if (problem.v_in_k && dice.one_in(2)) problem.second_pool = SecondPool::kSame;
  if (dice.one_in(2)) return problem;

  const bool has_fnuz = fp8_dialect(arch) == DataType::kE4m3fnuz;
  problem.record = dice.pick({KvRecord::kDeepSeekV32, KvRecord::kDeepSeekV4, KvRecord::kDeepSeekV41});
  problem.dtype = DataType::kBf16;
  problem.cache = has_fnuz && dice.one_in(2) ? CacheType::kE4m3fnuz : CacheType::kE4m3fn;
  problem.head_dim = layout_of(problem.record).channels();
  problem.head_dim_v = 512;
  problem.v_in_k = true;
  problem.second_pool = dice.pick(
      {SecondPool::kNone, SecondPool::kE4m3fn, has_fnuz ? SecondPool::kE4m3fnuz : SecondPool::kNone});
  return problem;
}

Problem random_page_problem(Arch arch, Dice& dice) {
  Problem problem = random_problem(arch, dice.seed());
  keep_few_masks(problem, dice);
  problem.kv = KvStorage::kPaged;
  problem.page_size = dice.pick({32, 64, 96, 128});
  problem.key_mask = false;
  problem.sparsity = Sparsity::kPages;
  const bool score = dice.one_in(4), mask = dice.one_in(4);
  draw_functions(problem, score, mask, dice);
  return problem;
}

// Training has about as many queries as keys, and only a dense batch spills.
void adapt_to_backward(Case& spec, Dice& dice) {
  spec.gradients = random_gradient_call(dice);
  const int most_queries = 600 / spec.heads_q;
  if (dice.one_in(2)) {
    for (Lengths& length : spec.lengths) length.q = length.kv = std::min(length.kv, most_queries);
  }
  if (dice.one_in(2)) make_dense(spec.placement, dice);
}

}  // namespace

void make_dense(Placement& placement, Dice& dice) {
  placement.q_indexing = dice.pick({Indexing::kLengths, Indexing::kUniform});
  placement.kv_indexing = dice.pick({Indexing::kLengths, Indexing::kUniform});
}

Problem random_problem(Arch arch, uint64_t seed) {
  Dice dice(seed);
  Problem problem;
  draw_types_and_sizes(problem, arch, dice);
  draw_storage(problem, dice);
  draw_masks(problem, dice);
  for (const CallField& field : scalar_features()) problem.*field.feature = dice.one_in(3);
  problem.alibi = dice.one_in(3);
  if (dice.one_in(3)) problem.bias = dice.pick({BiasType::kOutputType, BiasType::kFp32});
  problem.sinks = dice.one_in(3);
  return canonical(problem);
}

Problem random_backward_problem(Arch arch, uint64_t seed) {
  Dice dice(seed);
  Problem problem = with_pass(random_problem(arch, dice.seed()), Pass::kBackward);
  const auto head_size = [&] { return 8 * dice.between(2, dice.pick({8, 16, 16, 32})); };
  problem.dtype = dice.pick({DataType::kBf16, DataType::kFp16});
  problem.head_dim = head_size();
  problem.head_dim_v = dice.one_in(3) ? head_size() : problem.head_dim;
  problem.kv = KvStorage::kPacked;
  problem.page_size = kAnyPageSize;
  problem.cache = CacheType::kSame;
  problem.layout = KvLayout::kRows;
  problem.v_in_k = false;
  return problem;
}

Problem random_function_problem(Arch arch, uint64_t seed, Pass pass) {
  Dice dice(seed);
  Problem problem = (pass == Pass::kForward ? random_problem : random_backward_problem)(arch, dice.seed());
  keep_few_masks(problem, dice);
  const int kinds = dice.pick({0b001, 0b010, 0b011, 0b011, 0b100, 0b101, 0b110, 0b110, 0b111});
  draw_functions(problem, (kinds & 1) != 0, (kinds & 2) != 0, dice);
  if ((kinds & 4) != 0) {
    problem.block_queries = dice.pick({32, 32, 64, 128, 256});
    problem.block_keys = dice.pick({32, 32, 64, 128, 256});
    problem.key_mask = false;
  }
  return canonical(problem);
}

Problem random_sparse_problem(Arch arch, uint64_t seed) {
  Dice dice(seed);
  Problem problem = dice.one_in(3) ? random_page_problem(arch, dice) : random_token_problem(arch, dice);
  problem.largest_scores = dice.one_in(3);
  problem.flash_mla_lse = dice.one_in(2);
  return canonical(problem);
}

GradientCall random_gradient_call(Dice& dice) {
  return {.strides = dice.any<Strides>(),
          .d_o_repeats = dice.one_in(3) ? dice.any<Repeats>() : Repeats::kNothing,
          .d_lse = dice.one_in(2),
          .optional_outputs = !dice.one_in(3),
          .spilling = dice.one_in(4) ? Spilling::kNever : Spilling::kIfPossible,
          .room_tiles = dice.pick({kAllRoom, kAllRoom, 0, 1, 1, 2})};
}

Placement random_placement(const Problem& problem, int batch, Dice& dice) {
  Placement placement{.strides = dice.any<Strides>(),
                      .page_size = dice.between(1, dice.pick({4, 40, 300})),
                      .slack_tokens = dice.pick({0, 9}),
                      .seed = dice.seed(),
                      .q_indexing = dice.any<Indexing>(),
                      .kv_indexing = dice.any<Indexing>(),
                      .classic = dice.one_in(2)};
  if (takes_kv_starts(problem) && dice.one_in(2)) {
    const int first = dice.below(100);
    const bool equal = dice.one_in(3);
    for (int sequence = 0; sequence < batch; ++sequence)
      placement.kv_starts.push_back(equal ? first : dice.below(100));
  }
  if (problem.lists_tokens()) {
    placement.overruns = dice.one_in(2);
    placement.second_page_size = dice.pick({1, 2, 64, dice.between(3, 300)});
  }
  return placement;
}

Case random_case(const Kernel& kernel, uint64_t seed) {
  Dice dice(seed);
  Case spec{.heads_kv = dice.between(1, 2), .splits = dice.pick({1, 1, 2, 3, 5})};
  const int group_size = dice.between(1, 5);
  spec.heads_q = spec.heads_kv * group_size;
  // At the top left, only a long query moves a window or a chunk off the first keys.
  const bool wants_queries = kernel.problem.corner == Corner::kTopLeft || has_functions(kernel.problem);
  const int most_queries = wants_queries || dice.one_in(4) ? 200 / group_size : 24;
  const bool uniform = dice.one_in(4);
  for (int count = dice.between(1, 3); count > 0; --count) {
    const Lengths drawn{dice.one_in(4) ? dice.below(2) : dice.between(2, most_queries),
                        dice.below(dice.pick({20, 400, 400}))};
    spec.lengths.push_back(uniform && !spec.lengths.empty() ? spec.lengths[0] : drawn);
  }
  spec.planted = dice.any<Planted>();
  spec.placement = random_placement(kernel.problem, spec.lengths.size(), dice);
  spec.seed = dice.seed();
  spec.descales = dice.any<Descales>();
  spec.broadcast = {dice.one_in(2), dice.one_in(3), dice.one_in(2)};
  spec.placement.understated = dice.one_in(4);
  if (kernel.takes_lists() && dice.one_in(4)) spec.splits = random_list(dice);
  if (kernel.problem.backward()) adapt_to_backward(spec, dice);
  return spec;
}

int random_list(Dice& dice) { return dice.pick({listed(1), listed(1), listed(512), kUnsplitList}); }

Case random_step(const Kernel& kernel, uint64_t seed) {
  Dice dice(seed);
  Case spec{.heads_kv = dice.pick({1, 1, 2, 3}), .splits = random_list(dice)};
  const int group_size = dice.between(1, 5);
  spec.heads_q = spec.heads_kv * group_size;
  const int most_keys = kernel.problem.invariant() ? 1200 : 400;
  for (int count = dice.between(2, 6); count > 0; --count)
    spec.lengths.push_back({dice.pick({0, 1, 1, 1, 1, 3}), dice.below(dice.pick({2, 100, most_keys}))});
  for (int count = dice.between(1, 2); count > 0; --count) {
    const int queries =
        dice.between(kThinRows, std::max(kThinRows, kernel.rows_per_workgroup) + 40) / group_size + 1;
    spec.lengths.insert(
        spec.lengths.begin() + dice.below(static_cast<int>(spec.lengths.size()) + 1),
        {queries, dice.pick({queries, queries + dice.below(most_keys / 2), dice.below(queries)})});
  }
  spec.placement = random_placement(kernel.problem, static_cast<int>(spec.lengths.size()), dice);
  spec.placement.understated = dice.one_in(4);
  spec.seed = dice.seed();
  spec.descales = dice.any<Descales>();
  return spec;
}

}  // namespace attune
