#include "tuner/workload/spellings.h"

#include <algorithm>
#include <cmath>

namespace attune {
namespace {

// "QUERIES,KEYS", or one number for both.
void set_block_size(Problem& problem, std::string_view size) {
  const size_t comma = size.find(',');
  problem.block_queries = parse_value<int>(size.substr(0, comma), "the queries in --block-size");
  problem.block_keys = comma == std::string_view::npos
                           ? problem.block_queries
                           : parse_value<int>(size.substr(comma + 1), "the keys in --block-size");
}

}  // namespace

void SparseFlags::apply(Problem& problem) const {
  problem.record = record.value_or(problem.record);
  if (problem.has_records() && !is_fp8(problem.kv_dtype())) problem.cache = CacheType::kE4m3fn;
  problem.second_pool = second_pool.value_or(problem.second_pool);
  problem.largest_scores |= largest_scores;
  problem.flash_mla_lse |= flash_mla_lse;
}

Problem CommonFlags::apply(Problem problem) const {
  if (!problem.paged() && kv_layout != PageLayout::kNhd)
    throw InputError("--kv-layout applies only to paged KV");
  for (const CallField& field : scalar_features())
    set_scalar_feature(problem, field, scalar(field), flag_of(field));
  set_window(problem, window, "--window");
  problem.layout = layout_of(kv_layout);
  problem.causal = causal;
  problem.corner = top_left ? Corner::kTopLeft : Corner::kBottomRight;
  problem.sink_tokens = sink_tokens;
  problem.chunk = chunk;
  problem.score_mod = score_mod;
  problem.mask_mod = mask_mod;
  set_block_size(problem, block_size);
  sparse.apply(problem);
  problem.numerics = numerics;
  problem = canonical(problem);
  validate(problem);
  return problem;
}

std::string flag_of(const CallField& field) {
  std::string flag = std::string("--") + field.name;
  std::ranges::replace(flag, '_', '-');
  return flag;
}

void set_kv_dtype(Problem& problem, DataType kv_dtype) {
  if (kv_dtype == problem.dtype) {
    problem.cache = CacheType::kSame;
  } else if (is_fp8(kv_dtype) && !is_fp8(problem.dtype)) {
    problem.cache = kv_dtype == DataType::kE4m3fn ? CacheType::kE4m3fn : CacheType::kE4m3fnuz;
  } else {
    throw InputError("K and V cannot be " + to_string(kv_dtype) + " under " + to_string(problem.dtype) +
                     " queries");
  }
}

void set_window(Problem& problem, std::string_view window, const std::string& what) {
  const size_t comma = window.find(',');
  if (comma == std::string_view::npos) {
    throw InputError(what + " is written LEFT,RIGHT, with -1 for no bound, not '" + std::string(window) +
                     "'; a model's sliding window of W tokens is W-1,0");
  }
  problem.window_left = parse_value<int>(window.substr(0, comma), "the left side of " + what);
  problem.window_right = parse_value<int>(window.substr(comma + 1), "the right side of " + what);
}

void set_scalar_feature(Problem& problem, const CallField& field, double value, const std::string& what) {
  if (field.feature == &Problem::dropout && !(value >= 0 && value < 1))
    throw InputError(what + " is the share of the weights that is dropped, from 0 for none to below 1");
  if (value < 0 || !std::isfinite(value))
    throw InputError(what + " must be positive and finite, or 0 for none");
  problem.*field.feature = value != 0;
}

}  // namespace attune
