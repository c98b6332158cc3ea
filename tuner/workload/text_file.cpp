#include "tuner/workload/text_file.h"

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "core/error.h"

namespace attune {
namespace {

// A pipe has no size to ask for, so the limit is on what is read.
std::string read_limited(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes(kMaxTextFileBytes + 1, '\0');
  if (file) file.read(bytes.data(), std::ssize(bytes));
  if (!file.is_open() || file.bad())
    throw InputError("cannot read " + path.string() + ": " + std::strerror(errno));
  bytes.resize(file.gcount());
  if (bytes.size() > kMaxTextFileBytes) {
    throw InputError(path.string() + " is over the limit of " + std::to_string(kMaxTextFileBytes >> 20) +
                     " MiB");
  }
  return bytes;
}

std::string decode(const std::string& bytes) {
  if (bytes.starts_with("\xEF\xBB\xBF")) return bytes.substr(3);
  const bool little_endian = bytes.starts_with("\xFF\xFE");
  if (!little_endian && !bytes.starts_with("\xFE\xFF")) return bytes;
  std::string text;
  for (size_t at = 2; at + 1 < bytes.size(); at += 2) {
    const char low = bytes[at + !little_endian];
    const char high = bytes[at + little_endian];
    text += high == 0 && (low & 0x80) == 0 ? low : '?';
  }
  return text;
}

}  // namespace

std::string read_text_file(const std::filesystem::path& path) {
  std::string text;
  char previous = 0;
  for (char character : decode(read_limited(path))) {
    if (character == '\0') throw InputError(path.string() + " is not text; save it as CSV or JSON in UTF-8");
    if (character != '\n' || previous != '\r') text += character == '\r' ? '\n' : character;
    previous = character;
  }
  return text;
}

std::string folded(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\n\xC2\xA0";  // With the bytes of a no-break space.
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpaces)));
  std::string result(text.substr(0, text.find_last_not_of(kSpaces) + 1));
  std::ranges::transform(result, result.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return result;
}

std::vector<CsvRecord> split_csv(std::string_view text, char separator) {
  std::vector<CsvRecord> records = {{1, {""}}};
  int line = 1;
  bool quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    std::string& cell = records.back().cells.back();
    line += text[at] == '\n';
    if (quoted && text.substr(at).starts_with("\"\"")) {
      cell += text[++at];
    } else if (text[at] == '"' && (quoted || cell.find_first_not_of(' ') == std::string::npos)) {
      // A quote that never closes is only a character, so that it cannot swallow the rows below.
      if (quoted || text.find('"', at + 1) != std::string_view::npos) {
        quoted = !quoted;
      } else {
        cell += '"';
      }
    } else if (!quoted && text[at] == separator) {
      records.back().cells.emplace_back();
    } else if (!quoted && text[at] == '\n') {
      records.push_back({line, {""}});
    } else {
      cell += text[at];
    }
  }
  return records;
}

}  // namespace attune
