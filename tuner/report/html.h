// Markup that cannot be injected into: every string is escaped unless it is already Html.
#pragma once

#include <fmt/core.h>

#include <string>
#include <type_traits>

#include "core/text/unicode.h"

namespace attune {

struct Html {
  std::string markup;

  Html& operator+=(const Html& more) {
    markup += more.markup;
    return *this;
  }
};

template <class Value>
auto html_argument(const Value& value) {
  if constexpr (std::is_same_v<Value, Html>) {
    return value.markup;
  } else if constexpr (std::is_arithmetic_v<Value>) {
    return value;
  } else {
    std::string escaped;
    for (char byte : replace_controls(value, [](std::string_view) { return " "; })) {
      const bool special = std::string_view("<>&\"'").find(byte) != std::string_view::npos;
      escaped += special ? fmt::format("&#{};", int{byte}) : std::string{byte};
    }
    return escaped;
  }
}

// `pattern` is fmt's.
template <size_t Size, class... Values>
Html html(const char (&pattern)[Size], const Values&... values) {
  return {fmt::format(fmt::runtime(pattern), html_argument(values)...)};
}

}  // namespace attune
