// Finds a row's columns by a file's header, since a spreadsheet or a script may have moved, quoted or padded
// them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/measurement.h"

namespace attune {

class RowColumns {
 public:
  // Throws InputError if a column is missing or repeated.
  explicit RowColumns(std::string_view header);

  // Throws InputError. The contract and the detail are often empty, so the line may end before them.
  Measurement parse(std::string_view line) const;
  bool ends_early(std::string_view line) const;

  const std::vector<std::string>& unknown() const { return unknown_; }

 private:
  std::vector<size_t> places_;  // In a line, of each of for_each_column's.
  size_t count_ = 0;            // Up to the last that has a name.
  std::vector<std::string> unknown_;
};

}  // namespace attune
