#include "core/measurement.h"

#include <cerrno>
#include <cmath>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <random>
#include <system_error>

#include "core/launch_geometry.h"

namespace attune {
namespace {

// A backslash and a letter stand for the character at the same index.
constexpr std::string_view kEscaped = "\t\n\r\\";
constexpr std::string_view kLetters = "tnr\\";

template <class Value>
void append_column(std::string& line, const Value& value) {
  if constexpr (std::is_same_v<Value, std::string>) {
    for (char character : value) {
      const size_t index = kEscaped.find(character);
      line += index == std::string_view::npos ? std::string{character} : std::string{'\\', kLetters[index]};
    }
  } else if constexpr (std::is_same_v<Value, double>) {
    std::array<char, 32> digits;
    line.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  } else {
    using std::to_string;
    line += to_string(value);
  }
}

std::string unescape(std::string_view text) {
  std::string value;
  for (size_t at = 0; at < text.size(); ++at) {
    const bool escape = text[at] == '\\' && at + 1 < text.size();
    const size_t index = escape ? kLetters.find(text[at + 1]) : std::string_view::npos;
    value += index == std::string_view::npos ? text[at] : kEscaped[index];
    if (index != std::string_view::npos) ++at;
  }
  return value;
}

}  // namespace

std::string new_run_id() {
  std::timespec now;
  std::timespec_get(&now, TIME_UTC);
  std::tm utc;
  gmtime_r(&now.tv_sec, &utc);
  std::array<char, 64> id;
  const size_t length = std::strftime(id.data(), id.size(), "%Y-%m-%dT%H:%M:%S", &utc);
  std::snprintf(&id[length], id.size() - length, ".%03ldZ-%08x", now.tv_nsec / 1'000'000,
                std::random_device()());
  return id.data();
}

void validate(const Measurement& row) {
  const auto require = [](bool holds, const char* cause) {
    if (!holds) throw InputError(cause);
  };
  require(row.run.compute_units > 0, "compute_units must be positive");
  require(row.splits >= 0 && row.splits <= kMaxSplits, "splits is out of range");
  require(row.samples >= 0, "samples is negative");
  require(std::isfinite(row.median_us) && row.median_us >= 0, "median_us is not a time");
  require(std::isfinite(row.spread) && row.spread >= 0, "spread is out of range");
  require(row.error >= 0, "error is out of range");
  require(!has_time(row.status) || (row.median_us > 0 && row.splits > 0 && row.samples > 0),
          "a timed row lacks its time, splits or samples");
}

std::string measurement_header() {
  std::string header;
  const Measurement row;
  for_each_column(row, [&](const char* name, const auto&) { header.append(name) += '\t'; });
  header.pop_back();
  return header;
}

std::string to_string(const Measurement& row) {
  std::string line;
  for_each_column(row, [&](const char*, const auto& value) {
    append_column(line, value);
    line += '\t';
  });
  line.pop_back();
  return line;
}

Measurement parse_measurement(std::string_view line) {
  Measurement row;
  size_t start = 0;
  for_each_column(row, [&]<class Value>(const char* name, Value& value) {
    if (start > line.size()) throw InputError(std::string("the row ends before its column ") + name);
    const std::string_view text = line.substr(start, line.find('\t', start) - start);
    start += text.size() + 1;
    if constexpr (std::is_same_v<Value, std::string>) {
      value = unescape(text);
    } else {
      value = parse_value<Value>(text, name);
    }
  });
  if (start <= line.size()) throw InputError("the row has too many columns");
  validate(row);
  return row;
}

size_t read_measurements(const std::filesystem::path& path, const std::function<void(Measurement)>& visit) {
  std::ifstream file(path);
  if (!file) throw InputError("cannot read " + path.string() + ": " + std::generic_category().message(errno));
  std::string line;
  const auto next_line = [&] {
    if (!std::getline(file, line) || file.eof()) return false;
    if (line.ends_with('\r')) line.pop_back();
    return true;
  };
  const std::string header = measurement_header();
  if (!next_line() || line != header) {
    throw InputError(path.string() +
                     " is not a file of rows from this version of attune: its header differs");
  }
  for (int64_t number = 2; next_line(); ++number) {
    if (line.empty() || line == header) continue;
    Measurement row;
    try {
      row = parse_measurement(line);
    } catch (const InputError& error) {
      throw InputError(path.string() + ":" + std::to_string(number) + ": " + error.what());
    }
    visit(std::move(row));
  }
  if (file.bad()) throw Error("cannot read " + path.string());
  return line.size();
}

}  // namespace attune
