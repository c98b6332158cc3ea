#include "core/text/row_file.h"

#include <algorithm>
#include <map>
#include <optional>

#include "core/file.h"
#include "core/text/row_columns.h"
#include "core/text/row_text.h"
#include "core/text/unicode.h"

namespace attune {
namespace {

constexpr size_t kHeadBytes = 4096;

// Takes the first line off `text`. It ends with LF, CR or both.
std::string_view take_line(std::string_view& text) {
  const auto end = std::ranges::find_if(text, [](char byte) { return byte == '\n' || byte == '\r'; });
  const std::string_view line(text.begin(), end);
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : !text.empty());
  return line;
}

bool is_blank(std::string_view line) { return line.find_first_not_of(" \t") == std::string_view::npos; }

// A file's first line that is not blank is its header.
RowColumns columns_of(const std::filesystem::path& path, std::string_view text) {
  std::string_view line;
  while (is_blank(line) && !text.empty()) line = take_line(text);
  try {
    return RowColumns(line);
  } catch (const InputError& error) {
    throw InputError(
        path.string() +
        " is not a file of rows, which begins with the columns' names between tabs: " + error.what());
  }
}

std::optional<RowColumns> as_header(std::string_view line) {
  try {
    return RowColumns(line);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

struct Line {
  int64_t number = 0;
  bool unfinished = false;  // The file ends within it.
  bool ends_early = false;  // Before its last column.
  bool is_last = false;
  std::optional<Measurement> row;
  std::string fault;  // Why it has no row.
};

// Each line but the blank ones and the headers, of which joined files have several.
void for_each_line(std::string_view text, RowColumns columns, const std::function<void(Line&)>& visit) {
  for (int64_t number = 1; !text.empty(); ++number) {
    const size_t bytes_left = text.size();
    const std::string_view cells = take_line(text);
    if (is_blank(cells)) continue;
    Line line{number, cells.size() == bytes_left, columns.ends_early(cells), text.empty()};
    try {
      line.row = columns.parse(cells);
    } catch (const InputError& error) {
      line.fault = error.what();
    }
    if (const auto header = line.row ? std::nullopt : as_header(cells)) {
      columns = *header;
    } else {
      visit(line);
    }
  }
}

// A row whose trailing tabs were trimmed looks like one that was cut in its last columns. But a run has one
// compiler, and one contract for each problem, so its other rows tell the two apart.
class Witnesses {
 public:
  void add(const Measurement& row) {
    Seen& seen = runs_[row.run.id];
    ++seen.rows;
    keep_longer(seen.compiler, row.run.compiler);
    keep_longer(seen.contracts[row.problem], row.contract);
  }

  bool has_others(const Measurement& row) const { return runs_.at(row.run.id).rows > 1; }

  bool show_cut(const Measurement& row) const {
    const Seen& seen = runs_.at(row.run.id);
    return continues(seen.compiler, row.run.compiler) ||
           continues(seen.contracts.at(row.problem), row.contract);
  }

 private:
  struct Seen {
    int64_t rows = 0;
    std::string compiler;
    std::map<std::string, std::string> contracts;
  };

  static void keep_longer(std::string& kept, const std::string& text) {
    if (text.size() > kept.size()) kept = text;
  }
  static bool continues(const std::string& whole, const std::string& part) {
    return whole.size() > part.size() && whole.starts_with(part);
  }

  std::map<std::string, Seen> runs_;
};

}  // namespace

RowFile read_measurements(const std::filesystem::path& path, const std::function<void(Measurement)>& visit) {
  std::string bytes =
      read_file(path, kHeadBytes, [&](std::string_view head) { columns_of(path, decode_text(head)); });
  RowFile file{.appendable = bytes.starts_with(measurement_header() + '\n') && bytes.ends_with('\n')};
  const std::string text = as_utf8(std::move(bytes));
  const RowColumns columns = columns_of(path, text);
  for (const std::string& name : columns.unknown())
    file.warnings.push_back(path.string() + ": the column '" + name + "' is unknown, and was left out");
  const auto where = [&](const Line& line) {
    return path.string() + ":" + std::to_string(line.number) + ": ";
  };
  const auto require_row = [&](const Line& line) {
    if (!line.row && !line.unfinished) throw InputError(where(line) + line.fault);
  };
  std::optional<Witnesses> witnesses;
  for_each_line(text, columns, [&](Line& line) {
    const bool in_doubt = line.row && line.ends_early;
    if (in_doubt && !witnesses) {
      witnesses.emplace();
      for_each_line(text, columns, [&](const Line& other) {
        if (other.row) witnesses->add(*other.row);
        require_row(other);
      });
    }
    const bool may_lose_detail = line.row && line.unfinished && is_failure(line.row->status);
    if ((in_doubt && witnesses->show_cut(*line.row)) || (may_lose_detail && line.row->detail.empty())) {
      line.row.reset();
      line.fault = "the row is cut short";
    }
    require_row(line);
    if (!line.row) {
      file.warnings.push_back(where(line) + "the file ends within a line, which was left out: " + line.fault);
      return;
    }
    // An editor may have added the newline to a file that was cut.
    const bool unproven =
        line.is_last && in_doubt && (is_failure(line.row->status) || !witnesses->has_others(*line.row));
    if (may_lose_detail || unproven)
      file.warnings.push_back(where(line) + "the last row was kept, but its last column may be cut short");
    visit(std::move(*line.row));
  });
  return file;
}

}  // namespace attune
