#include "core/problem.h"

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

}  // namespace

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
  problem.causal |= problem.window_right == 0;
  if (problem.causal && problem.window_right >= 0) problem.window_right = kUnbounded;
  const bool has_beginning = problem.window_left != kUnbounded || problem.chunk != 0;
  if (!has_beginning && problem.sink_tokens > 0) problem.sink_tokens = 0;
  if (!has_beginning && !problem.causal && problem.window_right == kUnbounded && !problem.alibi) {
    problem.corner = Corner::kBottomRight;
  }
  if (is_fp8(problem.dtype) && problem.kv_dtype() == problem.dtype) problem.cache = CacheType::kSame;
  return problem;
}

void validate(const Problem& problem) {
  for (int size : {problem.head_dim, problem.head_dim_v}) {
    if (size <= 0) throw InputError("a head size must be positive, not " + std::to_string(size));
  }
  validate_storage(problem);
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
  if (is_fp8(problem.kv_dtype()) && problem.kv_dtype() != fp8_dialect(arch)) {
    return "fp8 on " + to_string(arch) + " is " + to_string(fp8_dialect(arch)) + ", not " +
           to_string(problem.kv_dtype());
  }
  if (problem.invariant() && is_fp8(problem.dtype)) {
    return "invariant numerics take an fp8 cache, but not fp8 queries";
  }
  return std::nullopt;
}

}  // namespace attune
