// The text form of records: "key=value,key=value", driven by one table of fields for each record.
#pragma once

#include <algorithm>
#include <charconv>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "core/error.h"

namespace attune {

// An enum with a function `enum_names(E)` beside it, which lists its spellings in the enumerators' order.
template <class E>
concept NamedEnum = std::is_enum_v<E> && requires(E value) { enum_names(value).size(); };

template <NamedEnum E>
std::string to_string(E value) {
  return std::string(enum_names(value).at(static_cast<size_t>(value)));
}

// Reads a value that has a grammar of its own. `what` names the value in the InputError.
template <class T>
  requires requires(std::string_view text) { T::parse(text, text); }
T parse_value(std::string_view text, std::string_view what) {
  return T::parse(text, what);
}

// The same for an enum, a bool or a number.
template <class T>
T parse_value(std::string_view text, std::string_view what) {
  std::string expected;
  if constexpr (NamedEnum<T>) {
    const auto names = enum_names(T{});
    const auto found = std::find(names.begin(), names.end(), text);
    if (found != names.end()) return static_cast<T>(found - names.begin());
    for (std::string_view name : names) expected.append(expected.empty() ? "one of " : ", ").append(name);
  } else if constexpr (std::is_same_v<T, bool>) {
    if (text == "0" || text == "1") return text == "1";
    expected = "0 or 1";
  } else {
    T value{};
    const char* last = std::to_address(text.end());
    const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, value);
    if (error == std::errc() && end == last) return value;
    expected = error == std::errc::result_out_of_range ? "within its type's range"
               : std::is_integral_v<T>                 ? "a whole number"
                                                       : "a number";
  }
  throw InputError(std::string(what) + " must be " + expected + ", not '" + std::string(text) + "'");
}

// A field that is added after a release must be kUnlessDefault, so that stored names stay the same.
enum class Written { kAlways, kUnlessDefault };

template <class Record>
struct Field {
  std::string_view key;
  Written written;
  std::string (*format)(const Record&);
  void (*parse)(Record&, std::string_view text, std::string_view key);
};

template <class Record, auto Member>
constexpr Field<Record> field(std::string_view key, Written written = Written::kAlways) {
  return {key, written,
          [](const Record& record) {
            using std::to_string;
            return to_string(record.*Member);
          },
          [](Record& record, std::string_view text, std::string_view name) {
            record.*Member = parse_value<std::remove_reference_t<decltype(record.*Member)>>(text, name);
          }};
}

template <class Record>
std::string format_fields(std::span<const Field<Record>> fields, const Record& record) {
  std::string text;
  for (const Field<Record>& field : fields) {
    const std::string value = field.format(record);
    if (field.written == Written::kUnlessDefault && value == field.format(Record{})) continue;
    text.append(text.empty() ? "" : ",").append(field.key).append("=").append(value);
  }
  return text;
}

// Up to the first comma that is outside all brackets.
constexpr std::string_view first_item(std::string_view text) {
  int depth = 0;
  for (size_t place = 0; place < text.size(); ++place) {
    depth += (text[place] == '(' || text[place] == '[') - (text[place] == ')' || text[place] == ']');
    if (text[place] == ',' && depth <= 0) return text.substr(0, place);
  }
  return text;
}

// Keys may come in any order. A key that is left out keeps its value in `record`.
template <class Record>
Record parse_fields(std::span<const Field<Record>> fields, std::string_view text, Record record = {}) {
  std::vector<std::string_view> seen;
  while (!text.empty()) {
    const std::string_view item = first_item(text);
    text.remove_prefix(std::min(text.size(), item.size() + 1));
    const size_t equals = item.find('=');
    if (equals == std::string_view::npos) {
      throw InputError("expected key=value, not '" + std::string(item) + "'");
    }
    const std::string_view key = item.substr(0, equals);
    const auto found =
        std::find_if(fields.begin(), fields.end(), [&](const auto& field) { return field.key == key; });
    if (found == fields.end()) {
      std::string known;
      for (const Field<Record>& field : fields) known.append(known.empty() ? "" : ", ").append(field.key);
      throw InputError("unknown key '" + std::string(key) + "'; the keys are " + known);
    }
    if (std::find(seen.begin(), seen.end(), key) != seen.end()) {
      throw InputError("'" + std::string(key) + "' is given twice");
    }
    seen.push_back(key);
    found->parse(record, item.substr(equals + 1), key);
  }
  return record;
}

}  // namespace attune
