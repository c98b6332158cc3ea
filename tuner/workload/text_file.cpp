#include "tuner/workload/text_file.h"

#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "core/error.h"
#include "core/text/unicode.h"

namespace attune {
namespace {

constexpr size_t kBlockBytes = 1 << 16;

// A pipe has no size to ask for, so the limit is on what is read.
std::string read_limited(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes;
  bytes.reserve(kMaxTextFileBytes + kBlockBytes);  // Pages that are never written cost nothing.
  std::array<char, kBlockBytes> block;
  while (file && bytes.size() <= kMaxTextFileBytes) {
    file.read(block.data(), block.size());
    bytes.append(block.data(), file.gcount());
  }
  if (!file.is_open() || file.bad())
    throw InputError("cannot read " + path.string() + ": " + std::strerror(errno));
  if (bytes.size() > kMaxTextFileBytes) {
    throw InputError(path.string() + " is over the limit of " + std::to_string(kMaxTextFileBytes >> 20) +
                     " MiB");
  }
  return bytes;
}

std::string_view trimmed(std::string_view text) {
  // The last two are a no-break space, from UTF-8 and from Windows-1252.
  constexpr std::string_view kSpaces[] = {" ", "\t", "\n", "\xC2\xA0", "%XA0"};
  for (size_t before = 0; !text.empty() && text.size() != before;) {
    before = text.size();
    for (std::string_view space : kSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

}  // namespace

std::string read_text_file(const std::filesystem::path& path) {
  std::string text = decode_text(read_limited(path));
  if (text.find('\0') != std::string::npos)
    throw InputError(path.string() + " is not text; save it as CSV or JSON in UTF-8");
  size_t kept = 0;
  char previous = 0;
  for (const char character : text) {
    if (character != '\n' || previous != '\r') text[kept++] = character == '\r' ? '\n' : character;
    previous = character;
  }
  text.resize(kept);
  return text;
}

std::string folded(std::string_view text) {
  std::string result(trimmed(text));
  for (char& letter : result) letter += letter >= 'A' && letter <= 'Z' ? 'a' - 'A' : 0;
  return result;
}

bool is_blank(std::string_view text) { return trimmed(text).empty(); }

}  // namespace attune
