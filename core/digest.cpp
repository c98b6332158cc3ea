#include "core/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace attune {

std::string digest(std::string_view bytes) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits(bytes.data(), bytes.size()));
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (unsigned char byte : canonical.digest) text += {kDigits[byte >> 4], kDigits[byte & 15]};
  return text;
}

}  // namespace attune
