#include "cli/table.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "core/file.h"
#include "core/text/unicode.h"

namespace attune {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kTextColumns = 100;

Json json_of(const Cell& cell) {
  return std::visit(
      []<class Value>(const Value& value) -> Json {
        if constexpr (std::is_same_v<Value, std::monostate>) {
          return nullptr;
        } else {
          return value;
        }
      },
      cell);
}

std::string text_of(const Cell& cell) {
  if (const auto* text = std::get_if<std::string>(&cell)) return printable(*text);
  if (const auto* number = std::get_if<double>(&cell))
    return fmt::format(fmt::runtime(*number < 1 ? "{:.2g}" : "{:.2f}"), *number);
  if (const auto* flag = std::get_if<bool>(&cell)) return *flag ? "yes" : "no";
  return std::holds_alternative<int64_t>(cell) ? std::to_string(std::get<int64_t>(cell)) : "-";
}

// A spreadsheet takes a cell that begins with one of these for a formula, even in quotes.
std::string csv_of(const Cell& cell) {
  const auto* text = std::get_if<std::string>(&cell);
  if (text == nullptr) return std::holds_alternative<std::monostate>(cell) ? "" : json_of(cell).dump();
  const size_t first = text->find_first_not_of(' ');
  const bool like_formula = first != std::string::npos && first == text->find_first_of("=+-@");
  std::string quoted = like_formula ? "\"'" : "\"";
  for (char character : printable(*text)) quoted.append(character == '"' ? 2 : 1, character);
  return quoted + '"';
}

// Breaks a line that is too wide after a comma or a space.
void print_wrapped(std::FILE* to, std::string line, size_t indent) {
  while (line.size() > kTextColumns) {
    const size_t end = line.find_last_of(", ", kTextColumns - 1);
    if (end == std::string::npos || end <= indent) break;
    fmt::print(to, "{}\n", line.substr(0, line.find_last_not_of(' ', end) + 1));
    line.replace(0, end + 1, indent, ' ');
  }
  fmt::print(to, "{}\n", line);
}

// Returns the texts, in the order of their numbers.
std::vector<std::string> number_legend(Table& table) {
  std::vector<std::string> texts;
  for (size_t column = 0; column < table.columns.size(); ++column) {
    if (table.columns[column].place != Column::kLegend) continue;
    table.columns[column].place = Column::kBody;
    for (auto& row : table.rows) {
      const std::string text = text_of(row[column]);
      if (std::ranges::count(texts, text) == 0) texts.push_back(text);
      row[column] = int64_t{std::ranges::find(texts, text) - texts.begin() + 1};
    }
  }
  return texts;
}

void print_text(std::FILE* to, Table table) {
  const std::vector<std::string> legend = number_legend(table);
  const auto in = [&](size_t column, Column::Place place) {
    if (table.columns[column].place != Column::kRemark) return table.columns[column].place == place;
    return place == Column::kBody &&
           std::ranges::any_of(table.rows, [&](const auto& row) { return !text_of(row[column]).empty(); });
  };
  std::vector<Cell> names;
  std::vector<size_t> widths;
  for (size_t column = 0; column < table.columns.size(); ++column) {
    names.emplace_back(table.columns[column].name);
    widths.push_back(table.columns[column].name.size());
    for (const auto& row : table.rows) widths.back() = std::max(widths.back(), text_of(row[column]).size());
  }
  const auto print_line = [&](const std::vector<Cell>& cells) {
    std::string line;
    for (size_t column = 0; column < cells.size(); ++column) {
      if (!in(column, Column::kBody)) continue;
      const bool is_text =
          std::holds_alternative<std::string>(table.rows.front()[column]) && !table.columns[column].is_number;
      line += fmt::format(fmt::runtime(is_text ? "{:<{}}  " : "{:>{}}  "), text_of(cells[column]),
                          widths[column]);
    }
    fmt::print(to, "{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  };
  std::optional<std::string> last_heading;
  for (const auto& row : table.rows) {
    std::string heading;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string text = in(column, Column::kHeading) ? text_of(row[column]) : "";
      heading += (heading.empty() || text.empty() ? "" : "  ") + text;
    }
    if (heading != last_heading) {
      if (last_heading) fmt::print(to, "\n");
      if (!heading.empty()) print_wrapped(to, heading, 2);
      print_line(names);
    }
    last_heading = heading;
    print_line(row);
  }
  if (!legend.empty()) fmt::print(to, "\n");
  for (size_t index = 0; index < legend.size(); ++index)
    print_wrapped(to, fmt::format("{:>3}: {}", index + 1, legend[index]), 5);
}

void print_csv(std::FILE* to, const Table& table) {
  const auto print_line = [&](const auto& cells, const auto& format) {
    for (size_t at = 0; at < cells.size(); ++at) {
      if (table.columns[at].place != Column::kRemark)
        fmt::print(to, "{}{}", at > 0 ? "," : "", format(cells[at]));
    }
    fmt::print(to, "\n");
  };
  print_line(table.columns, [](const Column& column) { return column.name; });
  for (const auto& row : table.rows) print_line(row, csv_of);
}

void print_json(std::FILE* to, const Output& output) {
  Json root = Json::object();
  for (const Table& table : output.tables) {
    Json& list = root[table.name] = Json::array();
    for (const auto& row : table.rows) {
      Json& entry = list.emplace_back();
      for (size_t column = 0; column < row.size(); ++column) {
        if (table.columns[column].place != Column::kRemark)
          entry[table.columns[column].name] = json_of(row[column]);
      }
    }
  }
  for (const auto& [name, texts] : output.lists) root[name] = texts;
  for (const auto& [name, value] : output.facts) root[name] = json_of(value);
  root["notes"] = output.notes;
  fmt::print(to, "{}\n", root.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

}  // namespace

Form form_of(bool json, bool csv) {
  if (json && csv) throw InputError("give only one of --json and --csv");
  if (json) return Form::kJson;
  return csv ? Form::kCsv : Form::kText;
}

void print(const Output& output, Form form, const std::filesystem::path& written) {
  std::FILE* to = summary_stream(written);
  if (form == Form::kJson) return print_json(to, output);
  for (const std::string& note : output.notes) warn(note);
  if (form == Form::kCsv) return print_csv(to, output.tables.front());
  const char* gap = "";
  for (const Table& table : output.tables) {
    if (table.rows.empty()) continue;
    fmt::print(to, "{}", std::exchange(gap, "\n"));
    print_text(to, table);
  }
  for (const auto& [name, texts] : output.lists) {
    for (const std::string& text : texts) fmt::print(to, "{}{}\n", std::exchange(gap, ""), printable(text));
  }
  for (const auto& [name, value] : output.facts)
    fmt::print(to, "{}{}: {}\n", std::exchange(gap, ""), name, text_of(value));
}

}  // namespace attune
