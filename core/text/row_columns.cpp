#include "core/text/row_columns.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "core/text/row_text.h"

namespace attune {
namespace {

constexpr size_t kMostColumns = 1000;

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

// No cell holds a tab or a newline, so quotes never join two.
std::string unquoted(std::string_view cell) {
  if (cell.size() < 2 || !cell.starts_with('"') || !cell.ends_with('"')) return std::string(cell);
  std::string text;
  for (size_t at = 1; at + 1 < cell.size(); ++at) {
    if (cell[at] == '"') {
      ++at;
      if (at + 1 == cell.size() || cell[at] != '"') return std::string(cell);
    }
    text += cell[at];
  }
  return text;
}

std::vector<std::string> cells_of(std::string_view line) {
  std::vector<std::string> cells;
  for (size_t start = 0; start <= line.size();) {
    if (cells.size() == kMostColumns) throw InputError("the row has too many columns");
    const std::string_view cell = line.substr(start, line.find('\t', start) - start);
    cells.push_back(unquoted(cell));
    start += cell.size() + 1;
  }
  return cells;
}

// Another program wrote these, and its spaces are part of the row.
bool is_free_text(std::string_view name) {
  return name == "model" || name == "driver" || name == "compiler" || name == "detail";
}

const std::vector<std::string> kNames = cells_of(measurement_header());

}  // namespace

RowColumns::RowColumns(std::string_view header) {
  if (header.starts_with("\xEF\xBB\xBF")) header.remove_prefix(3);  // Of a file that was joined to another.
  std::vector<std::string> names = cells_of(header);
  for (size_t place = 0; place < names.size(); ++place) {
    std::string& name = names[place] = std::string(trimmed(names[place]));
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
    if (name.empty()) continue;
    count_ = place + 1;
    if (std::ranges::count(kNames, name) == 0) unknown_.push_back(name);
  }
  for (const std::string& name : kNames) {
    const auto count = std::ranges::count(names, name);
    if (count != 1) throw InputError((count == 0 ? "there is no column " : "two columns are called ") + name);
    places_.push_back(std::ranges::find(names, name) - names.begin());
  }
}

Measurement RowColumns::parse(std::string_view line) const {
  const std::vector<std::string> cells = cells_of(line);
  for (size_t place = count_; place < cells.size(); ++place) {
    if (!trimmed(cells[place]).empty()) throw InputError("the row has too many columns");
  }
  std::string in_order;
  for (size_t column = 0; column < kNames.size(); ++column) {
    const std::string& name = kNames[column];
    if (places_[column] < cells.size()) {
      const std::string_view cell = cells[places_[column]];
      in_order += is_free_text(name) ? cell : trimmed(cell);
    } else if (name != "contract" && name != "detail") {
      throw InputError("the row ends before its column " + name);
    }
    in_order += '\t';
  }
  in_order.pop_back();
  return parse_measurement(in_order);
}

bool RowColumns::ends_early(std::string_view line) const {
  return std::cmp_less(std::ranges::count(line, '\t') + 1, count_);
}

}  // namespace attune
