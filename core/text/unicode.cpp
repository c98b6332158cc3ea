#include "core/text/unicode.h"

#include <unicode/errorcode.h>
#include <unicode/uchar.h>
#include <unicode/ucnv.h>
#include <unicode/ucnv_cb.h>
#include <unicode/utf8.h>

#include <array>

#include "core/error.h"

// Takes the place of ICU's 30 MB of tables, which its Unicode converters do not use.
// It is visible, or the linker would refuse it where ICU is a shared library.
extern "C" [[gnu::visibility("default")]] const int64_t U_ICUDATA_ENTRY_POINT[4] = {};

namespace attune {
namespace {

// The zero-width joiners are part of the spelling of Persian, of Indic scripts and of emoji.
bool is_control(UChar32 character) {
  return character < 0 || (u_iscntrl(character) && character != u'\u200C' && character != u'\u200D');
}

// The encoding that a byte order mark announces, and the mark's size.
std::pair<const char*, int32_t> mark_of(std::string_view bytes) {
  constexpr size_t kLongestMark = 5;
  icu::ErrorCode status;
  int32_t mark_bytes = 0;
  bytes = bytes.substr(0, kLongestMark);
  const char* encoding =
      ucnv_detectUnicodeSignature(bytes.data(), static_cast<int32_t>(bytes.size()), &mark_bytes, status);
  return {encoding != nullptr ? encoding : "UTF-8", mark_bytes};
}

// ICU calls this for invalid bytes. Each that is spelled out takes four, so `count` keeps their number.
void replace_invalid(const void* count, UConverterToUnicodeArgs* output, const char* bytes, int32_t size,
                     UConverterCallbackReason reason, UErrorCode* status) {
  constexpr size_t kMaxSpelledOut = 1 << 20;
  if (reason > UCNV_IRREGULAR) return;  // Not an error: the converter is being reset or closed.
  size_t& invalid_bytes = *static_cast<size_t*>(const_cast<void*>(count));
  invalid_bytes += size;
  if (invalid_bytes <= kMaxSpelledOut)
    return UCNV_TO_U_CALLBACK_ESCAPE(UCNV_ESCAPE_ICU, output, bytes, size, reason, status);
  *status = U_ZERO_ERROR;
  ucnv_cbToUWriteUChars(output, u"%", 1, 0, status);
}

}  // namespace

std::string decode_text(std::string_view bytes) {
  constexpr size_t kBlockBytes = 1 << 16;
  icu::ErrorCode status;
  const auto [encoding, mark_bytes] = mark_of(bytes);
  const icu::LocalUConverterPointer from(ucnv_open(encoding, status));
  const icu::LocalUConverterPointer to(ucnv_open("UTF-8", status));
  size_t invalid_bytes = 0;
  ucnv_setToUCallBack(from.getAlias(), replace_invalid, &invalid_bytes, nullptr, nullptr, status);
  std::string text;
  text.reserve(4 * bytes.size());  // An escaped byte takes four.
  std::array<char16_t, 1024> pivot;
  char16_t *pivot_source = pivot.data(), *pivot_target = pivot.data();
  const char* source = bytes.data() + mark_bytes;
  do {
    if (status == U_BUFFER_OVERFLOW_ERROR) status.reset();
    std::array<char, kBlockBytes> block;
    char* end = block.data();
    // Not flushed, which drops half a character at the end: the newline byte that a tool adds to UTF-16.
    ucnv_convertEx(to.getAlias(), from.getAlias(), &end, end + block.size(), &source,
                   bytes.data() + bytes.size(), pivot.data(), &pivot_source, &pivot_target,
                   pivot.data() + pivot.size(), /*reset=*/false, /*flush=*/false, status);
    text.append(block.data(), end);
  } while (status == U_BUFFER_OVERFLOW_ERROR);
  if (status.isFailure()) throw InputError(std::string("cannot decode the text: ") + status.errorName());
  return text;
}

std::string as_utf8(std::string bytes) {
  const auto [encoding, mark_bytes] = mark_of(bytes);
  if (std::string_view(encoding) != "UTF-8") return decode_text(bytes);
  bytes.erase(0, mark_bytes);
  return bytes;
}

std::string replace_controls(std::string_view text,
                             const std::function<std::string(std::string_view)>& replacement) {
  std::string result;
  result.reserve(text.size());
  for (std::ptrdiff_t end = 0; end < std::ssize(text);) {
    const std::ptrdiff_t begin = end;
    UChar32 character = 0;
    // NOLINTNEXTLINE(bugprone-inc-dec-in-conditions): it is within ICU's macro.
    U8_NEXT(text, end, std::ssize(text), character);
    const std::string_view bytes = text.substr(begin, end - begin);
    if (is_control(character)) {
      result += replacement(bytes);
    } else {
      result += bytes;
    }
  }
  return result;
}

std::string printable(std::string_view text) {
  return replace_controls(text, [](std::string_view) { return "?"; });
}

}  // namespace attune
