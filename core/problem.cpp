#include "core/problem.h"

#include <bit>

#include "core/expression/folding.h"

namespace attune {
namespace {

constexpr Written kOptional = Written::kUnlessDefault;

constexpr std::array kFields = {
    field<Problem, &Problem::dtype>("dtype"),
    field<Problem, &Problem::cache>("cache", kOptional),
    field<Problem, &Problem::head_dim>("head_dim"),
    field<Problem, &Problem::head_dim_v>("head_dim_v"),
    field<Problem, &Problem::v_in_k>("v_in_k", kOptional),
    field<Problem, &Problem::kv>("kv"),
    field<Problem, &Problem::page_size>("page_size", kOptional),
    field<Problem, &Problem::layout>("layout", kOptional),
    field<Problem, &Problem::causal>("causal"),
    field<Problem, &Problem::corner>("corner", kOptional),
    field<Problem, &Problem::window_left>("window_left", kOptional),
    field<Problem, &Problem::window_right>("window_right", kOptional),
    field<Problem, &Problem::sink_tokens>("sink_tokens", kOptional),
    field<Problem, &Problem::chunk>("chunk", kOptional),
    field<Problem, &Problem::key_mask>("key_mask", kOptional),
    field<Problem, &Problem::tree_mask>("tree_mask", kOptional),
    field<Problem, &Problem::softcap>("softcap", kOptional),
    field<Problem, &Problem::alibi>("alibi", kOptional),
    field<Problem, &Problem::bias>("bias", kOptional),
    field<Problem, &Problem::sinks>("sinks", kOptional),
    field<Problem, &Problem::dropout>("dropout", kOptional),
    field<Problem, &Problem::score_mod>("score_mod", kOptional),
    field<Problem, &Problem::mask_mod>("mask_mod", kOptional),
    field<Problem, &Problem::block_queries>("block_queries", kOptional),
    field<Problem, &Problem::block_keys>("block_keys", kOptional),
    field<Problem, &Problem::sparsity>("sparse", kOptional),
    field<Problem, &Problem::record>("record", kOptional),
    field<Problem, &Problem::second_pool>("second_pool", kOptional),
    field<Problem, &Problem::largest_scores>("largest_scores", kOptional),
    field<Problem, &Problem::flash_mla_lse>("flash_mla_lse", kOptional),
    field<Problem, &Problem::numerics>("numerics", kOptional),
    field<Problem, &Problem::pass>("pass", kOptional),
};

void require_within(const char* what, int value, int least, int most) {
  if (value >= least && value <= most) return;
  throw InputError(std::string(what) + " must be from " + std::to_string(least) + " to " +
                   std::to_string(most) + ", not " + std::to_string(value));
}

void validate_storage(const Problem& problem) {
  if (problem.page_size != kAnyPageSize) require_within("the page size", problem.page_size, 1, kMaxPageSize);
  if (!problem.paged() && problem.page_size != kAnyPageSize) {
    throw InputError("packed KV has no page size, but " + std::to_string(problem.page_size) + " was given");
  }
  if (is_fp8(problem.dtype) && problem.cache != CacheType::kSame) {
    throw InputError("fp8 queries need K and V of their own type");
  }
  if (problem.v_in_k && problem.head_dim_v > problem.head_dim) {
    throw InputError("V cannot be part of K, since its head size is the larger");
  }
  if (problem.layout != KvLayout::kVectorized) return;
  if (!problem.paged()) throw InputError("only paged KV can be vectorized");
  if (problem.v_in_k) throw InputError("a vectorized V cannot be part of K");
  const int group = 16 / element_bytes(problem.kv_dtype());
  if (problem.head_dim % group != 0 || problem.page_size % group != 0) {
    throw InputError("vectorized pages of " + to_string(problem.kv_dtype()) +
                     " need a head size and a page size that are multiples of " + std::to_string(group));
  }
}

void validate_functions(const Problem& problem) {
  if (problem.score_mod && problem.score_mod.graph().back().type != expr::Type::kFloat)
    throw InputError("score_mod must give a float");
  if (problem.mask_mod && problem.mask_mod.graph().back().type != expr::Type::kBool)
    throw InputError("mask_mod must give a bool, such as a comparison");
  if (problem.mask_mod.uses(expr::Op::kScore)) throw InputError("mask_mod cannot use the score");
  if (problem.score_mod && problem.softcap)
    throw InputError("softcap cannot go with score_mod; write softcap(score, cap) in the function");
  captures_of(problem.score_mod, problem.mask_mod);
  if (problem.block_queries == 0 && problem.block_keys == 0) return;
  for (const auto& [name, size] :
       {std::pair{"block_queries", problem.block_queries}, {"block_keys", problem.block_keys}}) {
    if (size == 0) throw InputError(std::string("a block map needs ") + name + " too");
    require_within(name, size, kMinBlock, kMaxBlock);
    if (!std::has_single_bit(static_cast<unsigned>(size)))
      throw InputError(name + std::string(" must be a power of two, not ") + std::to_string(size));
  }
  if (problem.key_mask) throw InputError("a block map cannot go with a key mask; put that in mask_mod");
}

// The name of a feature that depends on where a key stands, or null.
const char* positional_feature(const Problem& problem) {
  if (problem.causal) return "a causal mask";
  if (problem.window_left != kUnbounded || problem.window_right != kUnbounded) return "a window";
  if (problem.chunk != 0) return "chunks";
  if (problem.key_mask || problem.tree_mask) return "a key or tree mask";
  if (problem.alibi || problem.bias != BiasType::kNone) return "ALiBi or a bias";
  if (problem.score_mod || problem.mask_mod || problem.has_block_map()) return "functions or a block map";
  return problem.dropout ? "dropout" : nullptr;
}

void validate_lists(const Problem& problem) {
  if (problem.sparsity != Sparsity::kNone && !problem.paged())
    throw InputError("lists of tokens or pages need paged KV");
  if (problem.lists_tokens()) {
    if (problem.layout != KvLayout::kRows) throw InputError("token lists cannot read vectorized pages");
    if (const char* feature = positional_feature(problem))
      throw InputError(std::string("a listed token has no position, so it cannot go with ") + feature);
  }
  if (problem.lists_pages()) {
    if (problem.page_size == kAnyPageSize || problem.page_size % kMinBlock != 0)
      throw InputError("page lists need a page size that is a multiple of " + std::to_string(kMinBlock));
    if (problem.has_block_map() || problem.key_mask)
      throw InputError("page lists cannot go with a block map or a key mask");
    if (problem.invariant()) throw InputError("page lists have no invariant numerics");
  }
  if (problem.has_second_pool() && !(problem.lists_tokens() && problem.v_in_k))
    throw InputError("a second pool needs token lists, and V within K");
  if (problem.second_pool > SecondPool::kSame && !problem.has_records())
    throw InputError("only records can have another type in the second pool than in the first");
  if (problem.largest_scores && problem.invariant())
    throw InputError("invariant numerics do not give the largest scores");
}

void validate_records(const Problem& problem) {
  if (!problem.has_records()) return;
  const std::string name = "the record " + to_string(problem.record);
  if (problem.dtype != DataType::kBf16 || problem.cache == CacheType::kSame)
    throw InputError(name + " needs bf16 queries and an fp8 cache");
  if (!problem.lists_tokens() || !problem.v_in_k)
    throw InputError(name + " needs token lists, and V within K");
  if (problem.head_dim_v % 64 != 0) throw InputError(name + " needs a multiple of 64 channels for V");
  const int channels = layout_of(problem.record).channels();
  if (problem.head_dim != channels) {
    throw InputError(name + " has " + std::to_string(channels) + " channels, not " +
                     std::to_string(problem.head_dim));
  }
}

}  // namespace

DataType Problem::second_kv_dtype() const {
  if (second_pool <= SecondPool::kSame) return kv_dtype();
  return second_pool == SecondPool::kE4m3fn ? DataType::kE4m3fn : DataType::kE4m3fnuz;
}

DataType Problem::kv_dtype() const {
  if (cache == CacheType::kSame) return dtype;
  return cache == CacheType::kE4m3fn ? DataType::kE4m3fn : DataType::kE4m3fnuz;
}

int Problem::keys_in_reach(int seqlen_kv) const {
  int64_t reach = chunk > 0 ? chunk : seqlen_kv;
  if (window_left != kUnbounded && (causal || window_right != kUnbounded)) {
    reach = std::min(reach, int64_t{window_left} + 1 + std::max(window_right, 0));
  }
  return std::min<int64_t>(reach + sink_tokens, seqlen_kv);
}

std::string to_string(const Problem& problem) { return format_fields<Problem>(kFields, problem); }

Problem parse_problem(std::string_view text) {
  // A name that leaves out head_dim_v means that of head_dim.
  const int head_dim = parse_fields<Problem>(kFields, text).head_dim;
  const Problem problem = canonical(parse_fields<Problem>(kFields, text, {.head_dim_v = head_dim}));
  validate(problem);
  return problem;
}

Problem canonical(Problem problem) {
  // First, or a window that comes from mask_mod would give these an effect.
  const bool has_beginning = problem.window_left != kUnbounded || problem.chunk != 0;
  if (!has_beginning && problem.sink_tokens > 0) problem.sink_tokens = 0;
  fold_functions(problem);
  problem.causal |= problem.window_right == 0;
  if (problem.causal && problem.window_right >= 0) problem.window_right = kUnbounded;
  if (!uses_corner(problem)) problem.corner = Corner::kBottomRight;
  if (is_fp8(problem.dtype) && problem.kv_dtype() == problem.dtype) problem.cache = CacheType::kSame;
  if (problem.has_second_pool() && problem.second_kv_dtype() == problem.kv_dtype())
    problem.second_pool = SecondPool::kSame;
  return problem;
}

void validate(const Problem& problem) {
  for (int size : {problem.head_dim, problem.head_dim_v}) {
    if (size <= 0) throw InputError("a head size must be positive, not " + std::to_string(size));
  }
  validate_storage(problem);
  validate_functions(problem);
  validate_lists(problem);
  validate_records(problem);
  require_within("the window's left side", problem.window_left, kUnbounded, kMaxWindow);
  require_within("the window's right side", problem.window_right, kUnbounded, kMaxWindow);
  require_within("the number of sink tokens", problem.sink_tokens, 0, kMaxWindow);
  require_within("the chunk size", problem.chunk, 0, kMaxWindow);
  if (problem != canonical(problem)) {
    throw InputError("the problem " + to_string(problem) + " is spelled " + to_string(canonical(problem)));
  }
}

std::optional<std::string> why_no_backward(const Problem& problem) {
  constexpr int kMostChannels = 256;
  if (problem.paged()) return "paged KV has no backward pass; train on dense or packed K and V";
  if (is_fp8(problem.kv_dtype())) return "fp8 has no backward pass; train in bf16 or fp16";
  if (problem.v_in_k) return "V within K has no backward pass; give V as a tensor of its own";
  if (problem.largest_scores || problem.flash_mla_lse)
    return "the largest scores and FlashMLA's LSE have no backward pass";
  const int channels = std::max(problem.head_dim, problem.head_dim_v);
  if (channels <= kMostChannels) return std::nullopt;
  return "the backward pass takes head sizes up to 256, not " + std::to_string(channels);
}

std::optional<std::string> why_unsupported(Arch arch, const Problem& problem) {
  if (auto reason = problem.backward() ? why_no_backward(problem) : std::nullopt) return reason;
  const auto fits = [](int size, int most) { return size % 8 == 0 && size >= 16 && size <= most; };
  if (!fits(problem.head_dim, 576) || !fits(problem.head_dim_v, 512)) {
    return "head sizes must be multiples of 8 from 16 to 512, or to 576 for Q and K, not " +
           std::to_string(problem.head_dim) + " for Q and K with " + std::to_string(problem.head_dim_v) +
           " for V";
  }
  for (const DataType type : {problem.kv_dtype(), problem.second_kv_dtype()}) {
    // Records are widened as they are read, and every chip can do that for OCP's dialect.
    if (!is_fp8(type) || type == fp8_dialect(arch) || (problem.has_records() && type == DataType::kE4m3fn))
      continue;
    return "fp8 on " + to_string(arch) + " is " + to_string(fp8_dialect(arch)) + ", not " + to_string(type);
  }
  if (problem.invariant() && is_fp8(problem.dtype)) {
    return "invariant numerics take an fp8 cache, but not fp8 queries";
  }
  return std::nullopt;
}

}  // namespace attune
