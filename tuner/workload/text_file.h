// Text files as people's tools save them.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace attune {

inline constexpr size_t kMaxTextFileBytes = size_t{16} << 20;

// Returns UTF-8 whose lines end with '\n'. The file is UTF-8, unless a byte order mark says otherwise. A byte
// that is invalid there, such as an accent in Windows-1252, is spelled out: "caf%XE9".
// Throws InputError if the file is unreadable, binary or over the limit.
std::string read_text_file(const std::filesystem::path& path);

// Lower case, without the spaces around it.
std::string folded(std::string_view text);
bool is_blank(std::string_view text);

}  // namespace attune
