// Finds the rows of a CSV or JSON workload. It keeps one at a time, so a long file takes only its own text.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bitset>
#include <functional>
#include <map>
#include <set>

#include "tuner/workload/csv.h"
#include "tuner/workload/json.h"
#include "tuner/workload/text_file.h"
#include "tuner/workload/workload_row.h"

namespace attune {
namespace {

// What both formats have in common: the workload so far, and the notes on it.
class Collector {
 public:
  // With `claims_all`, no column that has one of our names is taken for the user's own.
  Collector(std::string source, const Deployment& deployment, bool claims_all)
      : source_(std::move(source)), deployment_(deployment), claims_all_(claims_all) {}

  const std::string& source() const { return source_; }
  void add(const WorkloadRow& row) { row.add_to(workload_, deployment_); }
  void note(const std::string& text) { workload_.notes.push_back(source_ + ": " + text); }

  // `place` follows the file's name, as in ":7".
  template <class Read>
  void at(const char* place, size_t number, const Read& read) const {
    try {
      read();
    } catch (const InputError& error) {
      // The cause may quote a cell of any length.
      throw InputError(fmt::format("{}{}{}: {:.500}", source_, place, number, error.what()));
    }
  }

  // Adds the column that `heading` names to `seen`, and returns it. An unknown one gets a note.
  std::optional<std::string_view> take_heading(std::string_view heading,
                                               std::vector<std::string_view>& seen) {
    const auto column = known_column(heading);
    if (column) {
      if (std::ranges::count(seen, *column) > 0) throw InputError(fmt::format("{} is given twice", *column));
      seen.push_back(*column);
    } else if (unknown_.size() <= kMaxUnknownColumns && !is_blank(heading)) {
      unknown_.insert(folded(heading).substr(0, 60));
    }
    return column;
  }

  // Whether the cell belongs in its row. If not, its column gets a note.
  bool claims(std::string_view column, std::string_view cell) {
    const Owner owner = claims_all_ ? Owner::kEither : owner_of(column, cell);
    if (owner == Owner::kAttune) ours_.insert(column);
    if (owner == Owner::kUser) users_.try_emplace(column, folded(cell).substr(0, 60));
    return owner != Owner::kUser;
  }

  // Whether a cell that was left out must be a mistake: its column has our values too, or the file has lists.
  bool left_out_a_mistake() const {
    return std::ranges::any_of(
        users_, [&](const auto& entry) { return ours_.contains(entry.first) || ours_.contains("sparse"); });
  }

  Workload finish() {
    if (workload_.items().empty()) throw InputError(source_ + " has no shapes");
    for (const std::string& column : unknown_)
      note(fmt::format("the column '{}' is unknown, and was not used", column));
    for (const auto& [column, cell] : users_) {
      note(fmt::format("the column '{}' was taken for one of your own, since it holds '{}', and was not used",
                       column, cell));
    }
    if (unknown_.size() > kMaxUnknownColumns) note("any further unknown columns are not named");
    note_overridden_flags();
    return std::move(workload_);
  }

 private:
  static constexpr size_t kMaxUnknownColumns = 50;

  // A saved list gives every column, so a flag that is added later would otherwise do nothing, silently.
  void note_overridden_flags() {
    const Deployment& flags = deployment_;
    const auto check = [&](const char* flag, bool given, const auto& holds) {
      const auto rows = std::ranges::count_if(workload_.items(), std::not_fn(holds), &WorkItem::problem);
      if (!given || rows == 0) return;
      note(fmt::format("{} does not apply to {} of the {} shapes, whose rows say otherwise", flag, rows,
                       workload_.items().size()));
    };
    check("--page-size", flags.page_size.has_value(),
          [&](const Problem& row) { return row.page_size == flags.page_size; });
    check("--dtype", flags.dtype.has_value(), [&](const Problem& row) { return row.dtype == flags.dtype; });
    check("--kv-dtype", flags.kv_dtype.has_value(),
          [&](const Problem& row) { return row.kv_dtype() == flags.kv_dtype; });
    check("--kv-layout", flags.kv_layout.has_value(),
          [&](const Problem& row) { return row.layout == flags.problem().layout; });
    check("--numerics", flags.numerics.has_value(),
          [&](const Problem& row) { return row.numerics == flags.numerics; });
    check("--record", flags.sparse.record.has_value(),
          [&](const Problem& row) { return row.record == flags.sparse.record; });
    check("--second-pool", flags.sparse.second_pool.has_value(), [&](const Problem& row) {
      Problem flagged = row;
      flags.apply_sparse(flagged);
      return row.has_second_pool() && row.second_kv_dtype() == flagged.second_kv_dtype();
    });
    check("--largest-scores", flags.sparse.largest_scores,
          [](const Problem& row) { return row.largest_scores; });
    check("--flash-mla-lse", flags.sparse.flash_mla_lse,
          [](const Problem& row) { return row.flash_mla_lse; });
  }

  std::string source_;
  const Deployment& deployment_;
  bool claims_all_;
  Workload workload_;
  std::set<std::string> unknown_;
  std::set<std::string_view> ours_;
  std::map<std::string_view, std::string> users_;  // With the first cell that shows it.
};

void require_columns(const std::vector<std::string_view>& columns) {
  for (std::string_view column : kRequiredColumns) {
    if (follows_from_mix(column) && std::ranges::count(columns, kMixColumn) > 0) continue;
    if (std::ranges::count(columns, column) == 0) throw InputError(fmt::format("{} is missing", column));
  }
}

struct HeaderPlace {
  char separator;
  int line;
  int first_line;  // Of any that looks like a header.
};

// The first line with every required column, or else the first with a few, whose fault can then be named.
std::optional<HeaderPlace> find_header(std::string_view text) {
  std::optional<HeaderPlace> header;
  for (char separator : {',', ';', '\t', '|'}) {
    if (text.find(separator) == std::string_view::npos) continue;
    std::bitset<kRequiredColumns.size()> found;
    read_csv(text, separator, [&](int line, CsvCells cells) {
      found.reset();
      while (!cells.empty()) {
        const auto column = known_column(cells.take());
        for (size_t index = 0; column && index < found.size(); ++index)
          found[index] = found[index] || column == kRequiredColumns[index] ||
                         (column == kMixColumn && follows_from_mix(kRequiredColumns[index]));
      }
      if (found.count() >= 3 && !header) header = {separator, line, line};
      if (found.all()) header = {separator, line, header->first_line};
      return !found.all();
    });
    if (found.all()) break;
  }
  return header;
}

bool is_blank_or_comment(CsvCells cells) {
  const std::string first = folded(cells.front());
  // A spreadsheet's errors, such as #DIV/0! and #N/A, are no comments.
  const bool is_error = first.find(' ') == std::string::npos &&
                        (first.ends_with('!') || first.ends_with('?') || first == "#n/a");
  if (first.starts_with('#') && !is_error) return true;
  while (!cells.empty()) {
    if (!is_blank(cells.take())) return false;
  }
  return true;
}

// Keeps only the known columns, so a row costs its own length however wide the header is.
class CsvHeader {
 public:
  CsvHeader(CsvCells headings, Collector& collector) {
    for (; !headings.empty(); ++width_) {
      const std::string_view heading = headings.take();
      if (collector.take_heading(heading, columns_)) positions_.push_back(width_);
      if (!is_blank(heading)) named_width_ = width_ + 1;
    }
    require_columns(columns_);
  }

  // Files that are joined end to end repeat their header.
  bool is_repeated_by(CsvCells cells) const {
    size_t known = 0;
    for (size_t position = 0; !cells.empty(); ++position) {
      const auto expected = column_at(position, known);
      if (known_column(cells.take()) != expected) return false;
    }
    return known == columns_.size();
  }

  void fill(WorkloadRow& row, CsvCells cells, Collector& collector) const {
    size_t position = 0;
    bool overflows = false;
    for (size_t known = 0; !cells.empty(); ++position) {
      const std::string_view cell = cells.take();
      if (const auto column = column_at(position, known); column && collector.claims(*column, cell))
        row.set(*column, cell);
      overflows |= position >= width_ && !is_blank(cell);
    }
    if (overflows || position < named_width_)
      throw InputError(fmt::format("the row has {} cells, and the header {}", position, width_));
  }

 private:
  // For rising positions. `known` counts the known columns that have been passed.
  std::optional<std::string_view> column_at(size_t position, size_t& known) const {
    if (known == positions_.size() || positions_[known] != position) return std::nullopt;
    return columns_[known++];
  }

  std::vector<std::string_view> columns_;
  std::vector<size_t> positions_;
  size_t width_ = 0;
  size_t named_width_ = 0;  // Without the blank headings at the end.
};

void read_csv_rows(std::string_view text, Collector& collector) {
  const auto place = find_header(text);
  if (!place) {
    throw InputError(fmt::format("{} has no header line with the columns {}", collector.source(),
                                 fmt::join(kRequiredColumns, ", ")));
  }
  if (place->first_line + 1 < place->line) {
    collector.note(fmt::format("line {} lacks a required column, so nothing before line {} was used",
                               place->first_line, place->line));
  }
  std::optional<CsvHeader> header;
  WorkloadRow row(/*point_is_decimal=*/place->separator == ',');
  read_csv(text, place->separator, [&](int line, CsvCells cells) {
    collector.at(":", line, [&] {
      if (line == place->line) {
        header.emplace(cells, collector);
      } else if (header && !is_blank_or_comment(cells) && !header->is_repeated_by(cells)) {
        row.clear();
        header->fill(row, cells, collector);
        collector.add(row);
      }
    });
    return true;
  });
}

// The rows are the objects of the root list, or of the list under the root's "shapes".
class JsonRows : public JsonVisitor {
 public:
  explicit JsonRows(Collector& collector) : collector_(collector) {}

  void read(std::string_view text) {
    read_json(text, collector_.source(), *this);
    if (!has_list_)
      throw InputError(collector_.source() + " must hold a list of shapes, or one under \"shapes\"");
  }

  void scalar(Json value) override {
    if (in_list()) begin_row(value.type());
    if (!in_row() || !column_ || value.is_null()) return;
    at_row([&] {
      if (value.is_string()) return set(value.get_ref<const std::string&>());
      // dump() is the slower.
      set(value.is_number_unsigned() ? fmt::to_string(value.get<uint64_t>()) : value.dump());
    });
  }

  void open(Json::value_t type) override {
    if (in_list()) begin_row(type);
    if (in_row() && column_ &&
        collector_.claims(*column_, type == Json::value_t::array ? "[...]" : "{...}")) {
      at_row(
          [&] { throw InputError(fmt::format("{} must be one value, not a list or an object", *column_)); });
    }
    const bool is_list = type == Json::value_t::array && (depth_ == 0 || (depth_ == 1 && under_shapes_));
    ++depth_;
    if (is_list) list_depth_ = depth_;
    has_list_ |= is_list;
  }

  void key(std::string& name) override {
    if (in_row()) at_row([&] { column_ = collector_.take_heading(name, columns_); });
    if (depth_ != 1) return;
    under_shapes_ = name == "shapes";
    if (under_shapes_ && has_list_) throw InputError(collector_.source() + " gives the key \"shapes\" twice");
  }

  void close() override {
    if (in_row()) {
      at_row([&] {
        require_columns(columns_);
        collector_.add(row_);
      });
    }
    if (in_list()) list_depth_.reset();
    --depth_;
  }

 private:
  bool in_list() const { return list_depth_ == depth_; }
  bool in_row() const { return list_depth_ == depth_ - 1; }

  template <class Read>
  void at_row(const Read& read) const {
    collector_.at(": shape ", rows_, read);
  }

  void set(std::string_view cell) {
    if (column_ && collector_.claims(*column_, cell)) row_.set(*column_, cell);
  }

  void begin_row(Json::value_t type) {
    ++rows_;
    if (type != Json::value_t::object) at_row([] { throw InputError("it is not an object"); });
    row_.clear();
    columns_.clear();
  }

  Collector& collector_;
  int depth_ = 0;                  // The lists and objects that are open.
  std::optional<int> list_depth_;  // While the list of shapes is open.
  bool under_shapes_ = false;
  bool has_list_ = false;
  size_t rows_ = 0;
  WorkloadRow row_{/*point_is_decimal=*/true};
  std::vector<std::string_view> columns_;
  std::optional<std::string_view> column_;  // Of the value that comes next.
};

}  // namespace

Workload read_workload(const std::filesystem::path& path, const Deployment& deployment) {
  const std::string text = read_text_file(path);
  const std::string start = folded(text.substr(0, 4096));
  const auto read = [&](bool claims_all) {
    Collector collector(path.string(), deployment, claims_all);
    if (start.starts_with('[') || start.starts_with('{') || folded(path.extension().string()) == ".json") {
      JsonRows(collector).read(text);
    } else {
      read_csv_rows(text, collector);
    }
    return collector;
  };
  Collector first = read(/*claims_all=*/false);
  // A second reading names the mistake and its line.
  return first.left_out_a_mistake() ? read(/*claims_all=*/true).finish() : first.finish();
}

}  // namespace attune
