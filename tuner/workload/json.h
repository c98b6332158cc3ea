// JSON as people and Python write it: with comments, a comma after the last entry, and a bare Infinity or
// NaN, which becomes a string.
#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

namespace attune {

using Json = nlohmann::json;

// The parts of a document, in their order. Any of these may throw.
class JsonVisitor {
 public:
  virtual ~JsonVisitor() = default;

  virtual void scalar(Json value) = 0;
  virtual void open(Json::value_t object_or_array) = 0;
  virtual void key(std::string& name) = 0;
  virtual void close() = 0;
};

// Keeps nothing of the document. Throws InputError that begins with `source`.
void read_json(std::string_view text, const std::string& source, JsonVisitor& visitor);

// A value takes up to 50 times the memory of its text, so a reader of small documents sets these.
struct JsonLimits {
  // A list or an object with more entries is kept only as a value that is_discarded().
  size_t entries = SIZE_MAX;
  // A document that leaves more values to be kept is refused.
  size_t values = SIZE_MAX;
};

// Also refuses a key that is given twice.
Json parse_json(std::string_view text, const std::string& source, JsonLimits limits = {});

}  // namespace attune
