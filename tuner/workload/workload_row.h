// The columns of a workload file, and what one row of them means. CSV and JSON both become Rows of text.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tuner/workload/workload.h"

namespace attune {

inline constexpr std::array<std::string_view, 6> kRequiredColumns = {"batch",    "heads_q",   "heads_kv",
                                                                     "seqlen_q", "seqlen_kv", "head_dim"};

// A row that lists each sequence's lengths needs no batch, seqlen_q or seqlen_kv.
inline constexpr std::string_view kMixColumn = "length_mix";
inline bool follows_from_mix(std::string_view column) {
  return column == "batch" || column.starts_with("seqlen_");
}

// The column that a heading names, if any: "Head Dim", "head-dim" and "headDim" are "head_dim".
std::optional<std::string_view> known_column(std::string_view heading);

// Release 0.1.0 ignored `record`, `sparse`, `pass`, `score_mod` and `mask_mod`, so a file may have a column
// of its own by such a name. A cell shows whose it is, and one that is nearly a value of ours counts as ours.
enum class Owner { kEither, kAttune, kUser };
Owner owner_of(std::string_view column, std::string_view cell);

class WorkloadRow {
 public:
  // Where ',' separates cells, '.' is surely the decimal point.
  explicit WorkloadRow(bool point_is_decimal) : point_is_decimal_(point_is_decimal) {}

  // `column` is from known_column. A blank cell is as if it were left out.
  void set(std::string_view column, std::string_view cell);
  void clear() { cells_.clear(); }

  // Throws InputError that names the column.
  void add_to(Workload& workload, const Deployment& deployment) const;

 private:
  const std::string* find(std::string_view column) const;
  bool has(std::string_view column) const { return find(column) != nullptr; }

  template <class Value>
  Value get(std::string_view column, Value fallback) const;
  template <class Value>
  void update(std::string_view column, Value& value) const {
    value = get(column, value);
  }
  // The same, for a column in which 0 and none stand for the value's default.
  template <class Value>
  void update_or_clear(std::string_view column, Value& value) const {
    value = is_off(column) ? Value{} : get(column, value);
  }
  bool is_off(std::string_view column) const;
  double number(std::string_view column, std::string_view cell, bool may_be_fraction) const;

  Shape shape() const;
  bool is_backward() const;
  Problem starting_problem(const Deployment& deployment) const;
  void read_storage(Problem& problem, const Deployment& deployment) const;
  void read_lists(Problem& problem, const Deployment& deployment) const;
  void read_functions(Problem& problem) const;
  void read_masks(Problem& problem) const;
  void read_scores(Problem& problem) const;

  bool point_is_decimal_;
  std::vector<std::pair<std::string_view, std::string>> cells_;
};

}  // namespace attune
