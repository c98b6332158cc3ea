// Both formats become Entries of text, and one function gives those their meaning.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "tuner/workload/csv.h"
#include "tuner/workload/json.h"
#include "tuner/workload/text_file.h"
#include "tuner/workload/workload.h"

namespace attune {
namespace {

using Names = std::vector<std::string_view>;

const Names kRequired = {"batch", "heads_q", "heads_kv", "seqlen_q", "seqlen_kv", "head_dim"};
const Names kOptional = [] {
  Names names = {"problem",        "head_dim_v",  "dtype",     "kv_dtype", "kv",          "page_size",
                 "kv_layout",      "v_in_k",      "corner",    "window",   "window_left", "window_right",
                 "sliding_window", "sink_tokens", "chunk",     "bias",     "numerics",    "weight",
                 "causal",         "key_mask",    "tree_mask", "alibi",    "sinks",       "upper_bounds"};
  for (const CallField& field : scalar_features()) names.emplace_back(field.name);
  return names;
}();

bool is_known(std::string_view column) {
  return std::ranges::count(kRequired, column) + std::ranges::count(kOptional, column) > 0;
}

// "Head Dim", "head-dim" and "headDim" are head_dim. NumPy puts '#' before a header.
std::string column_name(std::string_view cell) {
  const auto bare = [](std::string name) {
    std::erase_if(
        name, [](char letter) { return std::string_view(" -_#").find(letter) != std::string_view::npos; });
    return name;
  };
  std::string name = folded(cell);
  const auto respell = [&](std::string_view known) {
    if (bare(std::string(known)) == bare(name)) name = known;
  };
  for (const Names* names : {&kRequired, &kOptional}) std::ranges::for_each(*names, respell);
  return name;
}

class Entry {
 public:
  // Where ',' separates cells, '.' is surely the decimal point.
  explicit Entry(bool point_is_decimal) : point_is_decimal_(point_is_decimal) {}

  void set(const std::string& column, std::string_view cell) {
    if (std::string value = folded(cell); !value.empty()) cells_[column] = std::move(value);
  }

  void add_to(Workload& workload, const Deployment& deployment) const {
    for (std::string_view column : kRequired) {
      if (!cells_.contains(std::string(column))) throw InputError(fmt::format("{} has no value", column));
    }
    Problem problem = starting_problem(deployment);
    read_storage(problem, deployment);
    read_masks(problem);
    read_scores(problem);
    update("numerics", problem.numerics);
    const Shape shape{get("batch", 0), get("heads_q", 0), get("heads_kv", 0), get("seqlen_q", 0),
                      get("seqlen_kv", 0)};
    const WorkItem item{canonical(problem), divide_heads(shape, deployment.ranks()), get("weight", 1.0)};
    if (get("upper_bounds", false)) {
      workload.add_bounds(item);
    } else {
      workload.add(item);
    }
  }

 private:
  bool has(const char* column) const { return cells_.contains(column); }

  // What the other columns change.
  Problem starting_problem(const Deployment& deployment) const {
    if (has("problem")) return parse_problem(cells_.at("problem"));
    Problem problem = deployment.problem();
    problem.causal = true;
    return problem;
  }

  void read_storage(Problem& problem, const Deployment& deployment) const {
    update("dtype", problem.dtype);
    if (problem.head_dim_v == problem.head_dim) update("head_dim", problem.head_dim_v);
    update("head_dim", problem.head_dim);
    update("head_dim_v", problem.head_dim_v);
    update("v_in_k", problem.v_in_k);
    if (has("page_size")) problem.kv = get("page_size", 0) == 0 ? KvStorage::kPacked : KvStorage::kPaged;
    update("kv", problem.kv);
    problem.page_size = get("page_size", problem.paged() ? problem.page_size : 0);
    if (!problem.paged()) problem.layout = KvLayout::kRows;
    if (has("kv_layout")) problem.layout = layout_of(get("kv_layout", PageLayout::kNhd));
    if (has("kv_dtype") || (deployment.kv_dtype && !has("problem"))) {
      set_kv_dtype(problem, get("kv_dtype", deployment.kv_dtype.value_or(problem.dtype)));
    }
  }

  void read_masks(Problem& problem) const {
    if (has("window") + has("sliding_window") + (has("window_left") || has("window_right")) > 1) {
      throw InputError("give only one of window, sliding_window, and window_left with window_right");
    }
    if (has("window") && cells_.at("window") != "-1") set_window(problem, cells_.at("window"), "window");
    if (const int width = get("sliding_window", 0); width != 0) {
      if (width < 0) throw InputError("sliding_window must be positive, or 0 for none");
      problem.window_left = width - 1;
    }
    update("window_left", problem.window_left);
    update("window_right", problem.window_right);
    // A row is causal by default, which would override a window that reaches to the right.
    problem.causal = get("causal", problem.causal && problem.window_right <= 0);
    update("corner", problem.corner);
    update("sink_tokens", problem.sink_tokens);
    update("chunk", problem.chunk);
    update("key_mask", problem.key_mask);
    update("tree_mask", problem.tree_mask);
  }

  void read_scores(Problem& problem) const {
    for (const CallField& field : scalar_features()) {
      if (!has(field.name)) continue;
      const double value = number(field.name, plain(cells_.at(field.name)), /*may_be_fraction=*/true);
      set_scalar_feature(problem, field, value, field.name);
    }
    update("alibi", problem.alibi);
    update("sinks", problem.sinks);
    if (!has("bias")) return;
    const std::string bias = plain(cells_.at("bias"));
    problem.bias = bias == "0" ? BiasType::kNone
                   : bias == "1" || bias == to_string(problem.output_dtype())
                       ? BiasType::kOutputType
                       : parse_value<BiasType>(bias, "bias");
  }

  static std::string plain(const std::string& word) {
    static const std::map<std::string, std::string> kSynonyms = {{"true", "1"},
                                                                 {"yes", "1"},
                                                                 {"false", "0"},
                                                                 {"no", "0"},
                                                                 {"bfloat16", "bf16"},
                                                                 {"float16", "fp16"},
                                                                 {"half", "fp16"},
                                                                 {"float32", "fp32"},
                                                                 {"float8_e4m3fn", "e4m3fn"},
                                                                 {"float8_e4m3fnuz", "e4m3fnuz"}};
    return kSynonyms.contains(word) ? kSynonyms.at(word) : word;
  }

  template <class Value>
  void update(const char* column, Value& value) const {
    value = get(column, value);
  }

  template <class Value>
  Value get(const char* column, Value fallback) const {
    const auto found = cells_.find(column);
    if (found == cells_.end()) return fallback;
    if constexpr (std::is_enum_v<Value>) {
      return parse_value<Value>(plain(found->second), column);
    } else if constexpr (std::is_same_v<Value, double>) {
      return number(column, found->second,
                    /*may_be_fraction=*/true);
    } else {
      // "4096.0" and "1e+03" are whole numbers too.
      const std::string text = std::is_same_v<Value, bool> ? plain(found->second) : found->second;
      return parse_value<Value>(fmt::format("{}", number(column, text, false)), column);
    }
  }

  double number(const char* column, const std::string& cell, bool may_be_fraction) const {
    std::string text = cell;
    if (const size_t mark = text.find_first_of(".,"); mark != std::string::npos) {
      const bool may_group_thousands =
          text.size() - mark == 4 && mark <= 3 && text[0] != '0' && text.find('e') == std::string::npos;
      if (may_group_thousands && !(may_be_fraction && point_is_decimal_ && text[mark] == '.')) {
        throw InputError(
            fmt::format("{} is '{}', which may be a fraction or thousands; write it without the '{}'", column,
                        cell, text[mark]));
      }
      text[mark] = '.';
    }
    try {
      return parse_value<double>(text, column);
    } catch (const InputError&) {
      throw InputError(fmt::format("{} must be a number, not '{}'", column, cell));
    }
  }

  bool point_is_decimal_;
  std::map<std::string, std::string> cells_;
};

class Reader {
 public:
  Reader(std::string source, const Deployment& deployment)
      : source_(std::move(source)), deployment_(deployment) {}

  void read_csv(std::string_view text) {
    for (char separator : {',', ';', '\t', '|'}) {
      const std::vector<CsvRecord> records = split_csv(text, separator);
      const auto header = find_header(records);
      if (header == records.end()) continue;
      const std::vector<std::string> columns = columns_of(*header);
      at(fmt::format("{}:{}", source_, header->line), [&] { check_columns(columns); });
      for (auto record = header + 1; record != records.end(); ++record) {
        if (is_blank(*record) || columns_of(*record) == columns) continue;
        at(fmt::format("{}:{}", source_, record->line), [&] { add_record(columns, *record, separator); });
      }
      return;
    }
    throw InputError(fmt::format("{} has no header line with the columns {}", source_,
                                 fmt::join(kRequired.begin(), kRequired.end(), ", ")));
  }

  void read_json(std::string_view text) {
    const Json root = parse_json(text, source_);
    const Json& list = root.is_object() && root.contains("shapes") ? root["shapes"] : root;
    if (!list.is_array()) throw InputError(source_ + " must hold a list of shapes, or one under \"shapes\"");
    for (size_t index = 0; index < list.size(); ++index) {
      at(fmt::format("{}: shape {}", source_, index + 1), [&] {
        if (!list[index].is_object()) throw InputError("it is not an object");
        std::vector<std::string> columns;
        Entry entry(/*point_is_decimal=*/true);
        for (const auto& [key, value] : list[index].items()) {
          columns.push_back(column_name(key));
          if (!value.is_null())
            entry.set(columns.back(), value.is_string() ? value.get<std::string>() : value.dump());
        }
        check_columns(columns);
        entry.add_to(workload_, deployment_);
      });
    }
  }

  Workload finish() {
    if (workload_.items().empty()) throw InputError(source_ + " has no shapes");
    for (const std::string& column : unknown_) {
      workload_.notes.push_back(
          fmt::format("{}: the column '{}' is unknown, and was not used", source_, column));
    }
    note_overridden_flags();
    return std::move(workload_);
  }

 private:
  // A saved list gives every column, so a flag that is added later would otherwise do nothing, silently.
  void note_overridden_flags() {
    const Deployment& flags = deployment_;
    const auto note = [&](const char* flag, bool given, const auto& holds) {
      const auto rows = std::ranges::count_if(workload_.items(), std::not_fn(holds), &WorkItem::problem);
      if (!given || rows == 0) return;
      workload_.notes.push_back(
          fmt::format("{}: {} does not apply to {} of the {} shapes, whose rows say otherwise", source_, flag,
                      rows, workload_.items().size()));
    };
    note("--page-size", flags.page_size.has_value(),
         [&](const Problem& row) { return row.page_size == flags.page_size; });
    note("--dtype", flags.dtype.has_value(), [&](const Problem& row) { return row.dtype == flags.dtype; });
    note("--kv-dtype", flags.kv_dtype.has_value(),
         [&](const Problem& row) { return row.kv_dtype() == flags.kv_dtype; });
    note("--kv-layout", flags.kv_layout.has_value(),
         [&](const Problem& row) { return row.layout == flags.problem().layout; });
    note("--numerics", flags.numerics.has_value(),
         [&](const Problem& row) { return row.numerics == flags.numerics; });
  }

  static void at(const std::string& place, const std::function<void()>& read) {
    try {
      read();
    } catch (const InputError& error) {
      throw InputError(place + ": " + error.what());
    }
  }

  static std::vector<std::string> columns_of(const CsvRecord& record) {
    std::vector<std::string> columns;
    columns.reserve(record.cells.size());
    // Rows of numbers are the many, and need no respelling.
    const bool has_names =
        std::ranges::any_of(record.cells, [](auto& cell) { return folded(cell).ends_with("batch"); });
    for (const std::string& cell : record.cells)
      columns.push_back(has_names ? column_name(cell) : folded(cell));
    return columns;
  }

  // The first line with every required column, or else the first with a few, whose fault can then be named.
  static std::vector<CsvRecord>::const_iterator find_header(const std::vector<CsvRecord>& records) {
    auto header = records.end();
    for (auto record = records.begin(); record != records.end(); ++record) {
      const std::vector<std::string> columns = columns_of(*record);
      const size_t found =
          std::ranges::count_if(kRequired, [&](auto name) { return std::ranges::count(columns, name) > 0; });
      if (found == kRequired.size()) return record;
      if (found >= 3 && header == records.end()) header = record;
    }
    return header;
  }

  static bool is_blank(const CsvRecord& record) {
    const std::string first = folded(record.cells.front());
    // A spreadsheet's errors, such as #DIV/0! and #N/A, are no comments.
    const bool is_error = first.find(' ') == std::string::npos &&
                          (first.ends_with('!') || first.ends_with('?') || first == "#n/a");
    return (first.starts_with('#') && !is_error) ||
           std::ranges::all_of(record.cells, [](const std::string& cell) { return folded(cell).empty(); });
  }

  void check_columns(const std::vector<std::string>& columns) {
    for (std::string_view column : kRequired) {
      if (std::ranges::count(columns, column) == 0) throw InputError(fmt::format("{} is missing", column));
    }
    for (const std::string& column : columns) {
      if (!is_known(column)) {
        if (!column.empty()) unknown_.insert(column);
      } else if (std::ranges::count(columns, column) > 1) {
        throw InputError(column + " is given twice");
      }
    }
  }

  void add_record(const std::vector<std::string>& columns, const CsvRecord& record, char separator) {
    Entry entry(separator == ',');
    for (size_t index = 0; index < std::max(columns.size(), record.cells.size()); ++index) {
      const bool has_column = index < columns.size();
      const bool has_cell = index < record.cells.size();
      if (has_column && has_cell) {
        entry.set(columns[index], record.cells[index]);
      } else if (has_cell ? !folded(record.cells[index]).empty() : !columns[index].empty()) {
        throw InputError(
            fmt::format("the row has {} cells, and the header {}", record.cells.size(), columns.size()));
      }
    }
    entry.add_to(workload_, deployment_);
  }

  std::string source_;
  const Deployment& deployment_;
  Workload workload_;
  std::set<std::string> unknown_;
};

}  // namespace

Workload read_workload(const std::filesystem::path& path, const Deployment& deployment) {
  const std::string text = read_text_file(path);
  const std::string start = folded(text.substr(0, 4096));
  Reader reader(path.string(), deployment);
  if (start.starts_with('[') || start.starts_with('{') || folded(path.extension().string()) == ".json") {
    reader.read_json(text);
  } else {
    reader.read_csv(text);
  }
  return reader.finish();
}

}  // namespace attune
