#include "runtime/description.h"

#include <algorithm>

#include "core/integer.h"
#include "core/launch_geometry.h"
#include "runtime/call.h"
#include "runtime/errors.h"

namespace attune {
namespace {

constexpr int32_t code_of(DataType dtype) { return static_cast<int32_t>(dtype) + ATTUNE_DTYPE_BF16; }
static_assert(code_of(DataType::kFp16) == ATTUNE_DTYPE_FP16 &&
              code_of(DataType::kE4m3fn) == ATTUNE_DTYPE_E4M3FN &&
              code_of(DataType::kE4m3fnuz) == ATTUNE_DTYPE_E4M3FNUZ);

static_assert(static_cast<int>(Sparsity::kPages) == ATTUNE_SPARSE_PAGES &&
              static_cast<int>(KvRecord::kDeepSeekV41) == ATTUNE_RECORD_DEEPSEEK_V41);

// `last` is the highest bit that this version knows.
void require_bits(int32_t bits, int32_t last, const char* name) {
  require(bits >= 0 && bits < 2 * last, name, "has a bit that this attune does not know");
}

void read_types(const attune_plan_desc& desc, Problem& problem) {
  require(desc.dtype >= ATTUNE_DTYPE_BF16 && desc.dtype <= ATTUNE_DTYPE_E4M3FNUZ, "dtype",
          "must be ATTUNE_DTYPE_BF16, _FP16, _E4M3FN or _E4M3FNUZ");
  problem.dtype = static_cast<DataType>(desc.dtype - ATTUNE_DTYPE_BF16);
  if (desc.kv_dtype != 0 && desc.kv_dtype != desc.dtype) {
    require(desc.kv_dtype == ATTUNE_DTYPE_E4M3FN || desc.kv_dtype == ATTUNE_DTYPE_E4M3FNUZ, "kv_dtype",
            "must be 0, the same as dtype, or an fp8 type");
    problem.cache = desc.kv_dtype == ATTUNE_DTYPE_E4M3FN ? CacheType::kE4m3fn : CacheType::kE4m3fnuz;
  }
  if (desc.bias_dtype == ATTUNE_DTYPE_FP32) {
    problem.bias = BiasType::kFp32;
  } else if (desc.bias_dtype != 0) {
    require(desc.bias_dtype == code_of(problem.output_dtype()), "bias_dtype",
            "must be 0, O's type, or ATTUNE_DTYPE_FP32");
    problem.bias = BiasType::kOutputType;
  }
}

void read_masks(const attune_plan_desc& desc, Problem& problem) {
  require_bits(desc.mask, ATTUNE_MASK_TREE, "mask");
  problem.causal = (desc.mask & ATTUNE_MASK_CAUSAL) != 0;
  problem.corner = (desc.mask & ATTUNE_MASK_TOP_LEFT) != 0 ? Corner::kTopLeft : Corner::kBottomRight;
  problem.key_mask = (desc.mask & ATTUNE_MASK_KEYS) != 0;
  problem.tree_mask = (desc.mask & ATTUNE_MASK_TREE) != 0;
  problem.sink_tokens = desc.sink_tokens;
  problem.chunk = desc.chunk;
  if ((desc.mask & ATTUNE_MASK_WINDOW) != 0) {
    problem.window_left = desc.window_left;
    problem.window_right = desc.window_right;
  } else {
    require(desc.window_left == 0 && desc.window_right == 0, "a window", "needs ATTUNE_MASK_WINDOW in mask");
  }
}

void read_scores(const attune_plan_desc& desc, Problem& problem) {
  int32_t last = 0;
  for (const CallField& field : call_fields()) {
    if (field.score_bit != 0) problem.*field.feature = (desc.score & field.score_bit) != 0;
    last = std::max(last, field.score_bit);
  }
  require_bits(desc.score, last, "score");
}

void read_functions(const attune_plan_desc& desc, Problem& problem) {
  if (desc.score_mod != nullptr) problem.score_mod = Expression::parse(desc.score_mod, "score_mod");
  if (desc.mask_mod != nullptr) problem.mask_mod = Expression::parse(desc.mask_mod, "mask_mod");
  problem.block_queries = desc.block_queries;
  problem.block_keys = desc.block_keys;
}

void read_lists(const attune_plan_desc& desc, Problem& problem) {
  require(desc.sparse >= ATTUNE_SPARSE_NONE && desc.sparse <= ATTUNE_SPARSE_PAGES, "sparse",
          "is not an ATTUNE_SPARSE_ value");
  require(desc.record >= ATTUNE_RECORD_PLAIN && desc.record <= ATTUNE_RECORD_DEEPSEEK_V41, "record",
          "is not an ATTUNE_RECORD_ value");
  problem.sparsity = static_cast<Sparsity>(desc.sparse);
  problem.record = static_cast<KvRecord>(desc.record);
  problem.largest_scores = (desc.options & ATTUNE_OPTION_LARGEST_SCORES) != 0;
  problem.flash_mla_lse = (desc.options & ATTUNE_OPTION_FLASH_MLA_LSE) != 0;
  require(desc.sparse == ATTUNE_SPARSE_NONE || (desc.options & ATTUNE_OPTION_KV_STARTS) == 0,
          "ATTUNE_OPTION_KV_STARTS", "cannot go with lists of tokens or pages");
  if (desc.second_kv_dtype == code_of(problem.kv_dtype())) {
    problem.second_pool = SecondPool::kSame;
  } else if (desc.second_kv_dtype != 0) {
    require(desc.second_kv_dtype == ATTUNE_DTYPE_E4M3FN || desc.second_kv_dtype == ATTUNE_DTYPE_E4M3FNUZ,
            "second_kv_dtype", "must be 0, the first pool's type, or for records an fp8 type");
    problem.second_pool =
        desc.second_kv_dtype == ATTUNE_DTYPE_E4M3FN ? SecondPool::kE4m3fn : SecondPool::kE4m3fnuz;
  }
}

int32_t score_bits(const Problem& problem) {
  int32_t bits = 0;
  for (const CallField& field : call_fields()) {
    if (field.score_bit != 0 && problem.*field.feature) bits |= field.score_bit;
  }
  return bits;
}

Problem problem_of(const attune_plan_desc& desc) {
  require(desc.kv >= ATTUNE_KV_PACKED && desc.kv <= ATTUNE_KV_VECTORIZED, "kv", "is not an ATTUNE_KV_ value");
  require(desc.kv == ATTUNE_KV_PACKED || desc.page_size > 0, "page_size", "must be positive for paged KV");
  require(desc.numerics == ATTUNE_NUMERICS_FAST || desc.numerics == ATTUNE_NUMERICS_INVARIANT, "numerics",
          "is not an ATTUNE_NUMERICS_ value");
  require_bits(desc.options, ATTUNE_OPTION_FLASH_MLA_LSE, "options");
  require(desc.reserved == 0, "reserved", "must be 0");
  Problem problem{.head_dim = desc.head_dim,
                  .head_dim_v = desc.head_dim_v == 0 ? desc.head_dim : desc.head_dim_v,
                  .kv = desc.kv == ATTUNE_KV_PACKED ? KvStorage::kPacked : KvStorage::kPaged,
                  .page_size = desc.page_size,
                  .numerics = desc.numerics == ATTUNE_NUMERICS_FAST ? Numerics::kFast : Numerics::kInvariant,
                  .layout = desc.kv == ATTUNE_KV_VECTORIZED ? KvLayout::kVectorized : KvLayout::kRows,
                  .v_in_k = (desc.options & ATTUNE_OPTION_V_IN_K) != 0,
                  .pass = (desc.options & ATTUNE_OPTION_BACKWARD) != 0 ? Pass::kBackward : Pass::kForward};
  read_types(desc, problem);
  read_masks(desc, problem);
  read_scores(desc, problem);
  read_functions(desc, problem);
  read_lists(desc, problem);
  problem = canonical(problem);
  validate(problem);
  return problem;
}

int max_tokens_of(const attune_plan_desc& desc) {
  if (desc.max_tokens_q != 0) return desc.max_tokens_q;
  const int64_t tokens = int64_t{desc.max_batch} * desc.max_seqlen_q;
  require(tokens <= INT32_MAX, "max_tokens_q", "must be given, since max_batch * max_seqlen_q exceeds 2^31");
  return static_cast<int>(tokens);
}

}  // namespace

Description::Description(const attune_plan_desc& desc)
    : problem(problem_of(desc)),
      captures(captures_of(problem.score_mod, problem.mask_mod)),
      has_functions(desc.score_mod != nullptr || desc.mask_mod != nullptr),
      bounds{desc.max_batch, desc.heads_q, desc.heads_kv, desc.max_seqlen_q, desc.max_seqlen_kv},
      max_tokens_q(max_tokens_of(desc)),
      splits(desc.splits),
      kv_starts((desc.options & ATTUNE_OPTION_KV_STARTS) != 0),
      check_indices((desc.options & ATTUNE_OPTION_CHECK_INDICES) != 0) {
  validate(bounds);
}

// A bound that was forgotten would make launches drop their queries or keys, silently.
Description Description::with_bounds(const attune_plan_desc& desc) {
  require(desc.max_batch > 0, "max_batch", "must be at least 1");
  require(desc.max_seqlen_q > 0, "max_seqlen_q", "must be at least 1");
  require(desc.max_seqlen_kv > 0, "max_seqlen_kv", "must be at least 1");
  require(desc.max_tokens_q >= 0, "max_tokens_q", "is negative");
  require(desc.splits >= 0 && desc.splits <= kMaxSplits, "splits",
          "must be from 1 to 1024, or left to the plan");
  return Description(desc);
}

Problem Description::kernel_problem() const {
  Problem wanted = problem;
  if (kv_starts) wanted.page_size = kAnyPageSize;
  return wanted;
}

Shape Description::heaviest_batch() const {
  Shape shape = bounds;
  shape.seqlen_q = std::min(bounds.seqlen_q, max_tokens_q);
  // Decode's work follows the number of sequences, and prefill's the number of tokens.
  const int64_t sequences =
      shape.is_decode() ? max_tokens_q : ceil_div(int64_t{max_tokens_q}, shape.seqlen_q);
  shape.batch = static_cast<int>(std::min<int64_t>(bounds.batch, sequences));
  return shape;
}

attune_plan_desc plan_desc(const Problem& problem, const Shape& bounds) {
  const auto bit = [](bool set, int32_t value) { return set ? value : 0; };
  const auto text = [](const Expression& function) { return function ? function.text().c_str() : nullptr; };
  const bool window = problem.window_left != kUnbounded || problem.window_right != kUnbounded;
  const int32_t paged_kind = problem.layout == KvLayout::kRows ? ATTUNE_KV_PAGED : ATTUNE_KV_VECTORIZED;
  return {.struct_size = sizeof(attune_plan_desc),
          .dtype = code_of(problem.dtype),
          .kv_dtype = bit(problem.cache != CacheType::kSame, code_of(problem.kv_dtype())),
          .head_dim = problem.head_dim,
          .head_dim_v = problem.head_dim_v,
          .heads_q = bounds.heads_q,
          .heads_kv = bounds.heads_kv,
          .kv = problem.paged() ? paged_kind : ATTUNE_KV_PACKED,
          .page_size = problem.page_size,
          .mask = bit(problem.causal, ATTUNE_MASK_CAUSAL) | bit(window, ATTUNE_MASK_WINDOW) |
                  bit(problem.corner == Corner::kTopLeft, ATTUNE_MASK_TOP_LEFT) |
                  bit(problem.key_mask, ATTUNE_MASK_KEYS) | bit(problem.tree_mask, ATTUNE_MASK_TREE),
          .window_left = bit(window, problem.window_left),
          .window_right = bit(window, problem.window_right),
          .sink_tokens = problem.sink_tokens,
          .chunk = problem.chunk,
          .score = score_bits(problem),
          .bias_dtype = bit(problem.bias == BiasType::kFp32, ATTUNE_DTYPE_FP32) |
                        bit(problem.bias == BiasType::kOutputType, code_of(problem.output_dtype())),
          .numerics = problem.invariant() ? ATTUNE_NUMERICS_INVARIANT : ATTUNE_NUMERICS_FAST,
          .options = bit(problem.v_in_k, ATTUNE_OPTION_V_IN_K) |
                     bit(problem.backward(), ATTUNE_OPTION_BACKWARD) |
                     bit(problem.largest_scores, ATTUNE_OPTION_LARGEST_SCORES) |
                     bit(problem.flash_mla_lse, ATTUNE_OPTION_FLASH_MLA_LSE),
          .max_batch = std::max(bounds.batch, 1),
          .max_seqlen_q = std::max(bounds.seqlen_q, 1),
          .max_seqlen_kv = std::max(bounds.seqlen_kv, 1),
          .score_mod = text(problem.score_mod),
          .mask_mod = text(problem.mask_mod),
          .block_queries = problem.block_queries,
          .block_keys = problem.block_keys,
          .sparse = static_cast<int32_t>(problem.sparsity),
          .record = static_cast<int32_t>(problem.record),
          .second_kv_dtype = bit(problem.has_second_pool(), code_of(problem.second_kv_dtype()))};
}

}  // namespace attune
