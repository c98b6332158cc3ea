#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace attune {

// A record's cells, from left to right. It is a view, so a record takes no more memory than its text.
class CsvCells {
 public:
  // Each cell of `text` ends with '\0'.
  explicit CsvCells(std::string_view text) : text_(text) {}

  bool empty() const { return text_.empty(); }
  std::string_view front() const { return text_.substr(0, text_.find('\0')); }
  std::string_view take() {
    const std::string_view cell = front();
    text_.remove_prefix(cell.size() + 1);
    return cell;
  }

 private:
  std::string_view text_;
};

// Takes the line where a record begins, and its cells, of which there is at least one. Returns whether to go
// on.
using CsvVisitor = std::function<bool(int line, CsvCells cells)>;

// Reads text whose lines end with '\n', and skips the empty ones. Quoted cells may hold the separator,
// newlines and doubled quotes. A stray quote, as in `5" disk` or `"big" batch`, affects only its own cell.
void read_csv(std::string_view text, char separator, const CsvVisitor& visit);

struct CsvRecord {
  int line = 0;
  std::vector<std::string> cells;
};

// All records at once, for small tables.
std::vector<CsvRecord> split_csv(std::string_view text, char separator);

}  // namespace attune
