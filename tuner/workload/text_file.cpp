#include "tuner/workload/text_file.h"

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "core/error.h"
#include "core/text/unicode.h"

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

}  // namespace

std::string read_text_file(const std::filesystem::path& path) {
  std::string text;
  char previous = 0;
  for (char character : decode_text(read_limited(path))) {
    if (character == '\0') throw InputError(path.string() + " is not text; save it as CSV or JSON in UTF-8");
    if (character != '\n' || previous != '\r') text += character == '\r' ? '\n' : character;
    previous = character;
  }
  return text;
}

std::string folded(std::string_view text) {
  // The last two are a no-break space, from UTF-8 and from Windows-1252.
  constexpr std::string_view kSpaces[] = {" ", "\t", "\n", "\xC2\xA0", "%XA0"};
  for (size_t before = 0; text.size() != before;) {
    before = text.size();
    for (std::string_view space : kSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  std::string result(text);
  std::ranges::transform(result, result.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return result;
}

}  // namespace attune
