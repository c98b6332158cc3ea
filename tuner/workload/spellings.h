// How flags and workload columns spell the parts of a Problem.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "core/problem.h"
#include "runtime/call.h"

namespace attune {

// The axes of a page. Kernels take strides, so they tell only two kinds apart.
enum class PageLayout { kNhd, kHnd, kVectorized, kVllmClassic };

constexpr std::array<std::string_view, 4> enum_names(PageLayout) {
  return {"nhd", "hnd", "vectorized", "vllm-classic"};
}

constexpr KvLayout layout_of(PageLayout layout) {
  return layout == PageLayout::kNhd || layout == PageLayout::kHnd ? KvLayout::kRows : KvLayout::kVectorized;
}

// How an engine stores listed tokens, and what it wants beside the output.
struct SparseFlags {
  // Records are in OCP's fp8, which every chip reads, unless the Problem has an fp8 cache already.
  void apply(Problem& problem) const;

  std::optional<KvRecord> record;
  std::optional<SecondPool> second_pool;
  bool largest_scores = false;
  bool flash_mla_lse = false;

  bool operator==(const SparseFlags&) const = default;
};

// The flags that `attune run` and `attune generate` share.
struct CommonFlags {
  // Adds the flags to a Problem that has the rest, and validates it. It leaves `kv_dtype` to the caller.
  Problem apply(Problem problem) const;
  float scalar(const CallField& field) const {
    return scalars.contains(field.name) ? scalars.at(field.name) : 0;
  }

  std::optional<DataType> kv_dtype;
  PageLayout kv_layout = PageLayout::kNhd;
  bool causal = false;
  bool top_left = false;
  std::string window = "-1,-1";
  int sink_tokens = 0;
  int chunk = 0;
  std::map<std::string, float> scalars;  // By the name of the feature's CallField.
  Expression score_mod, mask_mod;
  std::string block_size = "0,0";
  SparseFlags sparse;
  Numerics numerics = Numerics::kFast;
};

// A scalar feature's flag, such as "--its-name".
std::string flag_of(const CallField& field);

// Each throws InputError, in which `what` names the flag or the column.

// The Problem's dtype must be set already.
void set_kv_dtype(Problem& problem, DataType kv_dtype);
// "LEFT,RIGHT"
void set_window(Problem& problem, std::string_view window, const std::string& what);
// A scalar feature is off where its value is 0.
void set_scalar_feature(Problem& problem, const CallField& field, double value, const std::string& what);

}  // namespace attune
