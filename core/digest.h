#pragma once

#include <string>
#include <string_view>

namespace attune {

// XXH3-128 as 32 hex digits. It tells contents apart and detects damage; it does not resist forgery.
std::string digest(std::string_view bytes);

}  // namespace attune
