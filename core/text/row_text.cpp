#include "core/text/row_text.h"

#include <charconv>

#include "core/text/unicode.h"

namespace attune {
namespace {

// A backslash and a letter stand for the character at the same index, and \xHH for any byte.
constexpr std::string_view kEscaped = "\t\n\r\\";
constexpr std::string_view kLetters = "tnr\\";
constexpr std::string_view kDigits = "0123456789abcdef";

std::string escape_bytes(std::string_view bytes) {
  std::string text;
  for (unsigned char byte : bytes) {
    const size_t index = kEscaped.find(static_cast<char>(byte));
    text += index != std::string_view::npos ? std::string{'\\', kLetters[index]}
                                            : std::string{'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
  }
  return text;
}

std::string escape(std::string_view value) {
  std::string text;
  for (char character : value) text.append(character == '\\' ? 2 : 1, character);
  text = replace_controls(text, escape_bytes);
  if (text.ends_with(' ')) text.replace(text.size() - 1, 1, escape_bytes(" "));
  if (!text.empty() && std::string_view("=+-@\" ").find(text[0]) != std::string_view::npos)
    text.replace(0, 1, escape_bytes(text.substr(0, 1)));
  return text;
}

std::string unescape(std::string_view text) {
  std::string value;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view after = text[at] == '\\' ? text.substr(at + 1, 3) : "";
    unsigned char byte = 0;
    if (const size_t index = after.empty() ? after.npos : kLetters.find(after[0]); index != after.npos) {
      value += kEscaped[index];
      at += 1;
    } else if (after.size() == 3 && after[0] == 'x' &&
               std::from_chars(&after[1], &after[2] + 1, byte, 16).ptr == &after[2] + 1) {
      value += static_cast<char>(byte);
      at += 3;
    } else {
      value += text[at];
    }
  }
  return value;
}

template <class Value>
void append_column(std::string& line, const Value& value) {
  if constexpr (std::is_same_v<Value, std::string>) {
    line += escape(value);
  } else if constexpr (std::is_same_v<Value, double>) {
    std::array<char, 32> digits;
    line.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  } else {
    using std::to_string;
    line += to_string(value);
  }
}

}  // namespace

std::string measurement_header() {
  std::string header;
  const Measurement row;
  for_each_column(row, [&](const char* name, const auto&) { header.append(name) += '\t'; });
  header.pop_back();
  return header;
}

std::string to_string(const Measurement& row) {
  std::string line;
  for_each_column(row, [&](const char*, const auto& value) {
    append_column(line, value);
    line += '\t';
  });
  line.pop_back();
  return line;
}

Measurement parse_measurement(std::string_view line) {
  Measurement row;
  size_t start = 0;
  for_each_column(row, [&]<class Value>(const char* name, Value& value) {
    if (start > line.size()) throw InputError(std::string("the row ends before its column ") + name);
    const std::string_view text = line.substr(start, line.find('\t', start) - start);
    start += text.size() + 1;
    if constexpr (std::is_same_v<Value, std::string>) {
      value = unescape(text);
    } else {
      value = parse_value<Value>(text, name);
    }
  });
  if (start <= line.size()) throw InputError("the row has too many columns");
  validate(row);
  return row;
}

}  // namespace attune
