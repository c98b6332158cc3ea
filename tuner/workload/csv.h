#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace attune {

struct CsvRecord {
  int line = 0;                    // Where it begins.
  std::vector<std::string> cells;  // At least one.
};

// Splits text whose lines end with '\n'. Quoted cells may hold the separator, newlines and doubled quotes.
// A stray quote, as in `5" disk` or `"big" batch`, affects only its own cell.
std::vector<CsvRecord> split_csv(std::string_view text, char separator);

}  // namespace attune
