#include "tuner/workload/csv.h"

#include <csv.h>

#include <algorithm>
#include <memory>

namespace attune {
namespace {

// libcsv's callbacks. The last cell of the last record is the one that is being read.
using Records = std::vector<CsvRecord>;

void extend_cell(void* text, size_t size, void* records) {
  static_cast<Records*>(records)->back().cells.back().append(static_cast<char*>(text), size);
}

void end_cell(void* text, size_t size, void* records) {
  extend_cell(text, size, records);
  static_cast<Records*>(records)->back().cells.emplace_back();
}

void end_record(int /*terminator*/, void* records) {
  CsvRecord& record = static_cast<Records*>(records)->back();
  if (record.cells.size() > 1) record.cells.pop_back();
  int next_line = record.line + 1;
  for (const std::string& cell : record.cells) next_line += std::ranges::count(cell, '\n');
  static_cast<Records*>(records)->push_back({next_line, {""}});
}

// Quotes from `plain_from` on are ordinary characters. Returns false if the text ends inside quotes.
bool parse(std::string_view text, char separator, size_t plain_from, Records& records) {
  csv_parser parser;
  // Strict, since otherwise libcsv reads on from a stray quote to the next quote, swallowing the rows
  // between.
  csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> owner(&parser, csv_free);
  csv_set_delim(&parser, separator);
  csv_set_blk_size(&parser, text.size() + 1);
  records = {{1, {""}}};
  size_t at = 0;
  const auto read_to = [&](size_t end, char quote) {
    csv_set_quote(&parser, quote);
    at += csv_parse(&parser, text.data() + at, end - at, end_cell, end_record, &records);
    return at == end;
  };
  while (!read_to(plain_from, '"')) {
    // It stopped at a stray quote. Keep the cell so far, and read its rest as plain text.
    csv_fini(&parser, extend_cell, nullptr, &records);
    read_to(std::min({text.find_first_of(std::string{separator, '\n'}, at), plain_from}), '\0');
  }
  read_to(text.size(), '\0');
  return csv_fini(&parser, end_cell, end_record, &records) == 0;
}

}  // namespace

std::vector<CsvRecord> split_csv(std::string_view text, char separator) {
  Records records;
  if (parse(text, separator, text.size(), records)) return records;
  // A quote that never closes must not swallow the rows below it. All quotes after it are doubled.
  size_t unclosed = text.rfind('"');
  while (unclosed > 0 && text[unclosed - 1] == '"') unclosed = text.rfind('"', unclosed - 2);
  parse(text, separator, unclosed, records);
  return records;
}

}  // namespace attune
