#include "tuner/workload/csv.h"

#include <csv.h>

#include <algorithm>
#include <memory>

namespace attune {
namespace {

// What libcsv's callbacks have gathered: whole records, and then the one that is being read.
struct Records {
  struct Whole {
    int line;
    size_t end;  // In `text`.
  };

  std::string text;
  std::vector<Whole> whole;
  int line = 1;

  size_t open_from() const { return whole.empty() ? 0 : whole.back().end; }

  bool hand_over(const CsvVisitor& visit) {
    size_t begin = 0;
    for (const Whole& record : whole) {
      if (!visit(record.line, CsvCells(std::string_view(text).substr(begin, record.end - begin))))
        return false;
      begin = record.end;
    }
    text.erase(0, begin);
    whole.clear();
    return true;
  }
};

void extend_cell(void* text, size_t size, void* records) {
  if (size > 0) static_cast<Records*>(records)->text.append(static_cast<char*>(text), size);
}

void end_cell(void* text, size_t size, void* records) {
  extend_cell(text, size, records);
  static_cast<Records*>(records)->text += '\0';
}

void end_record(int /*terminator*/, void* state) {
  Records& records = *static_cast<Records*>(state);
  const size_t begin = records.open_from();
  if (records.text.size() > begin) {
    records.whole.push_back({records.line, records.text.size()});
    records.line += std::count(records.text.begin() + begin, records.text.end(), '\n');
  }
  ++records.line;
}

// Quotes from `plain_from` on are ordinary characters. Returns false if the text ends inside quotes.
bool parse(std::string_view text, char separator, size_t plain_from, const CsvVisitor& visit) {
  // `visit` may throw, so it is called between blocks, and not through libcsv.
  constexpr size_t kBlockBytes = 1 << 16;
  csv_parser parser;
  // Strict, since otherwise libcsv reads on from a stray quote to the next quote, swallowing the rows
  // between.
  csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> owner(&parser, csv_free);
  csv_set_delim(&parser, separator);
  csv_set_blk_size(&parser, text.size() + 1);
  Records records;
  records.text.reserve(text.size() + 1);  // Growing would hold a long record twice.
  size_t at = 0;
  const auto read_to = [&](size_t end, char quote) {
    csv_set_quote(&parser, quote);
    at += csv_parse(&parser, text.data() + at, end - at, end_cell, end_record, &records);
    return at == end;
  };
  while (at < text.size()) {
    const bool plain = at >= plain_from;
    if (!read_to(std::min(at + kBlockBytes, plain ? text.size() : plain_from), plain ? '\0' : '"')) {
      // It stopped at a stray quote. Keep the cell so far, and read its rest as plain text.
      csv_fini(&parser, extend_cell, nullptr, &records);
      read_to(std::min(text.find_first_of(std::string{separator, '\n'}, at), plain_from), '\0');
    }
    if (!records.hand_over(visit)) return true;
  }
  const bool closed = csv_fini(&parser, end_cell, end_record, &records) == 0;
  records.hand_over(visit);
  return closed;
}

// A quote that never closes must not swallow the rows below it. Returns the text's size if there is none.
size_t find_unclosed_quote(std::string_view text, char separator) {
  size_t quote = text.rfind('"');
  if (quote == std::string_view::npos ||
      parse(text, separator, text.size(), [](int, CsvCells) { return true; })) {
    return text.size();
  }
  // All quotes after it are doubled.
  while (quote > 0 && text[quote - 1] == '"') quote = text.rfind('"', quote - 2);
  return std::min(quote, text.size());
}

}  // namespace

void read_csv(std::string_view text, char separator, const CsvVisitor& visit) {
  parse(text, separator, find_unclosed_quote(text, separator), visit);
}

std::vector<CsvRecord> split_csv(std::string_view text, char separator) {
  std::vector<CsvRecord> records;
  read_csv(text, separator, [&](int line, CsvCells cells) {
    records.push_back({line});
    while (!cells.empty()) records.back().cells.emplace_back(cells.take());
    return true;
  });
  return records;
}

}  // namespace attune
