#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

namespace attune {

using Json = nlohmann::json;

// Also takes the bare Infinity and NaN that Python writes, as strings. Throws InputError that begins with
// `source`.
Json parse_json(std::string_view text, const std::string& source);

}  // namespace attune
