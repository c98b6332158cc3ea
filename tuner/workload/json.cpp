#include "tuner/workload/json.h"

#include <set>

#include "core/error.h"

namespace attune {
namespace {

std::string quote_python_floats(std::string_view text) {
  std::string result;
  bool in_string = false;
  while (!text.empty()) {
    size_t length = in_string && text.starts_with('\\') ? 2 : 1;
    std::string_view piece = text.substr(0, length);
    in_string ^= piece == "\"";
    for (std::string_view quoted : {R"("-Infinity")", R"("Infinity")", R"("NaN")"}) {
      const std::string_view word = quoted.substr(1, quoted.size() - 2);
      if (in_string || !text.starts_with(word)) continue;
      length = word.size();
      piece = quoted;
    }
    result += piece;
    text.remove_prefix(std::min(length, text.size()));
  }
  return result;
}

}  // namespace

Json parse_json(std::string_view text, const std::string& source) {
  constexpr int kMaxDepth = 64;
  std::vector<std::set<std::string>> open_objects;
  const auto watch = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > kMaxDepth) throw InputError(source + " is nested too deeply");
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key && !open_objects.back().insert(value).second) {
      throw InputError(source + " gives the key " + value.dump() + " twice");
    }
    return true;
  };
  try {
    return Json::parse(quote_python_floats(text), watch, /*allow_exceptions=*/true,
                       /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    // "[json.exception.parse_error.101] parse error at line 3, column 5: ..."
    const std::string_view cause = error.what();
    throw InputError(source + " is not valid JSON: " + std::string(cause.substr(cause.find(' ') + 1, 200)));
  }
}

}  // namespace attune
