// Text files as people's tools save them.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace attune {

inline constexpr size_t kMaxTextFileBytes = size_t{16} << 20;

// Drops a byte order mark, turns UTF-16 into bytes (anything past ASCII becomes '?'), and ends every line
// with
// '\n'. Throws InputError if the file is unreadable, binary or over the limit.
std::string read_text_file(const std::filesystem::path& path);

// Lower case, without the spaces around it.
std::string folded(std::string_view text);

struct CsvRecord {
  int line = 0;  // Where it begins.
  std::vector<std::string> cells;
};

// Quoted cells may hold the separator, newlines and doubled quotes.
std::vector<CsvRecord> split_csv(std::string_view text, char separator);

}  // namespace attune
