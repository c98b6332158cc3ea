#include "core/text/row_file.h"

#include <algorithm>
#include <map>
#include <optional>

#include "core/file.h"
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

struct Line {
  int64_t number = 0;
  std::string_view text;
  bool unfinished = false;  // The file ends within it.
  std::optional<Measurement> row;
  std::string fault;  // Why it has no row.
};

// Joined files repeat the header, and may repeat a byte order mark before it.
void for_each_line(std::string_view text, const std::function<void(Line&)>& visit) {
  const std::string header = measurement_header();
  for (int64_t number = 1; !text.empty(); ++number) {
    const size_t bytes_left = text.size();
    Line line{number, take_line(text)};
    if (is_blank(line.text) || line.text == header || line.text == "\xEF\xBB\xBF" + header) continue;
    line.unfinished = line.text.size() == bytes_left;
    try {
      line.row = parse_measurement(line.text);
    } catch (const InputError& error) {
      line.fault = error.what();
    }
    visit(line);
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

void require_header(const std::filesystem::path& path, std::string_view head) {
  const std::string decoded = as_utf8(std::string(head));
  std::string_view text = decoded, line;
  while (is_blank(line) && !text.empty()) line = take_line(text);
  if (line == measurement_header()) return;
  throw InputError(path.string() +
                   " is not a file of rows from this version of attune: it does not begin with " +
                   "the names of the columns that `attune db export` writes, between tabs");
}

}  // namespace

RowFile read_measurements(const std::filesystem::path& path, const std::function<void(Measurement)>& visit) {
  std::string bytes = read_file(path, kHeadBytes, [&](std::string_view head) { require_header(path, head); });
  const std::string header = measurement_header();
  RowFile file{.appendable = bytes.starts_with(header) && bytes.ends_with('\n')};
  const std::string text = as_utf8(std::move(bytes));
  const auto is_short = [tabs = std::ranges::count(header, '\t')](const Line& line) {
    return std::ranges::count(line.text, '\t') < tabs;
  };
  std::optional<Witnesses> witnesses;
  for_each_line(text, [&](Line& line) {
    const bool in_doubt = line.row && is_short(line);
    if (in_doubt && !witnesses) {
      witnesses.emplace();
      for_each_line(text, [&](const Line& other) {
        if (other.row) witnesses->add(*other.row);
      });
    }
    const bool may_lose_detail = line.row && line.unfinished && is_failure(line.row->status);
    if ((in_doubt && witnesses->show_cut(*line.row)) || (may_lose_detail && line.row->detail.empty())) {
      line.row.reset();
      line.fault = "the row is cut short";
    }
    const auto where = [&] { return path.string() + ":" + std::to_string(line.number) + ": "; };
    if (!line.row && !line.unfinished) throw InputError(where() + line.fault);
    if (!line.row) {
      file.warning = where() + "the file ends within a line, which was left out: " + line.fault;
      return;
    }
    if (may_lose_detail || (line.unfinished && in_doubt && !witnesses->has_others(*line.row)))
      file.warning =
          where() + "the last row was kept, but has no newline, so its last column may be cut short";
    visit(std::move(*line.row));
  });
  return file;
}

}  // namespace attune
