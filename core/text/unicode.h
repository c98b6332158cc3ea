// Text on its way in from a file, and out to a terminal.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace attune {

// Returns UTF-8. The bytes are UTF-8 too, unless a byte order mark says otherwise. One that is invalid, such
// as an accent in Windows-1252, is spelled out: "caf%XE9". Past the first MiB of such bytes they become '%',
// so the text is never much longer than the file.
std::string decode_text(std::string_view bytes);

// The same, but UTF-8 keeps its invalid bytes.
std::string as_utf8(std::string bytes);

// Replaces each character that could steer a terminal, or break or reorder a line, and each invalid byte.
std::string replace_controls(std::string_view text,
                             const std::function<std::string(std::string_view bytes)>& replacement);

// For text from a file: those become '?'.
std::string printable(std::string_view text);

}  // namespace attune
