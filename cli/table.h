// What a command prints, as aligned text, JSON or CSV. Cells may come from a stranger's database: in each
// form they stay text.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace attune {

using Cell = std::variant<std::monostate, bool, int64_t, double, std::string>;

struct Column {
  // Where the text form puts it. JSON and CSV have every column but a remark, which is left out of the text
  // too if no row has one. A legend's texts are numbered in the body, and spelt out below it.
  enum Place { kBody, kHeading, kNowhere, kRemark, kLegend };

  std::string name;
  Place place = kBody;
  bool is_number = false;  // Though its cells are texts, such as "12%". The text form puts them to the right.
};

struct Table {
  std::string name;  // Its key in JSON.
  std::vector<Column> columns;
  std::vector<std::vector<Cell>> rows;
};

struct Output {
  std::vector<Table> tables;
  std::vector<std::pair<std::string, std::vector<std::string>>> lists;  // The text form has no name for one.
  std::vector<std::pair<std::string, Cell>> facts;
  std::vector<std::string> notes;  // Beside text and CSV they go to standard error.
};

enum class Form { kText, kJson, kCsv };

// CSV holds the first table. If the file that the command has `written` is standard output, all goes to
// standard error.
void print(const Output& output, Form form, const std::filesystem::path& written = {});

// From the flags --json and --csv. Throws InputError if both are set.
Form form_of(bool json, bool csv = false);

}  // namespace attune
