#include "tuner/workload/json.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.h"

namespace attune {
namespace {

// The length of the string that `text` begins with, quotes included.
size_t string_length(std::string_view text) {
  size_t at = 1;
  while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
  return std::min(at + 1, text.size());
}

// The length of the spaces and comments that `text` begins with.
size_t gap_length(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    if (text[at] == ' ' || text[at] == '\n' || text[at] == '\t' || text[at] == '\r') {
      ++at;
    } else if (text.substr(at).starts_with("//")) {
      at = std::min(text.find('\n', at), text.size());
    } else if (text.substr(at).starts_with("/*") && text.find("*/", at + 2) != std::string_view::npos) {
      at = text.find("*/", at + 2) + 2;
    } else {
      break;
    }
  }
  return at;
}

size_t python_float_length(std::string_view text) {
  for (std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
    if (text.starts_with(word)) return word.size();
  }
  return 0;
}

bool is_trailing_comma(std::string_view text) {
  if (text.front() != ',') return false;
  text.remove_prefix(1 + gap_length(text.substr(1)));
  return text.starts_with(']') || text.starts_with('}');
}

struct StrictJson {
  std::string text;
  size_t source_bytes = 0;  // How much of the source it stands for.
};

// Stops once it has `most` bytes. Each gap becomes one space, because the parser copies every gap into its
// errors, at eight bytes for a newline.
StrictJson to_strict(std::string_view source, size_t most = SIZE_MAX) {
  StrictJson strict;
  strict.text.reserve(std::min(2 * source.size(), most));
  while (strict.source_bytes < source.size() && strict.text.size() < most) {
    const std::string_view rest = source.substr(strict.source_bytes);
    size_t length = 1;
    if (rest.front() == '"') {
      length = std::min(string_length(rest), most - strict.text.size());
      strict.text += rest.substr(0, length);
    } else if (const size_t gap = gap_length(rest); gap > 0) {
      length = gap;
      strict.text += ' ';
    } else if (const size_t word = python_float_length(rest); word > 0) {
      length = word;
      strict.text.append(1, '"').append(rest, 0, word).append(1, '"');
    } else if (is_trailing_comma(rest)) {
      strict.text += ' ';
    } else if (rest.starts_with("/*")) {
      // It never closes, which the parser will say of its first character.
      strict.text += '/';
      break;
    } else {
      strict.text += rest.front();
    }
    strict.source_bytes += length;
  }
  return strict;
}

// The interface of nlohmann's sax_parse.
class Events {
 public:
  Events(std::string_view text, const std::string& source, JsonVisitor& visitor)
      : text_(text), source_(source), visitor_(visitor) {}

  bool null() { return scalar(nullptr); }
  bool boolean(bool value) { return scalar(value); }
  bool number_integer(int64_t value) { return scalar(value); }
  bool number_unsigned(uint64_t value) { return scalar(value); }
  bool number_float(double value, const std::string& /*text*/) { return scalar(value); }
  bool string(std::string& value) { return scalar(std::move(value)); }
  bool binary(Json::binary_t& value) { return scalar(std::move(value)); }
  bool start_object(size_t /*size*/) { return open(Json::value_t::object); }
  bool start_array(size_t /*size*/) { return open(Json::value_t::array); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(std::string& name) {
    visitor_.key(name);
    return true;
  }

  bool parse_error(size_t bytes_read, const std::string& /*token*/, const Json::exception& error) {
    // "[json.exception.parse_error.101] parse error at line 1, column 5: ...", counted in the strict text.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find(' ') + 1);
    if (cause.starts_with("parse error")) cause.remove_prefix(cause.find(':') + 2);
    const std::string_view before = text_.substr(0, to_strict(text_, bytes_read - 1).source_bytes);
    throw InputError(fmt::format("{} is not valid JSON: parse error at line {}, column {}: {}", source_,
                                 std::ranges::count(before, '\n') + 1, before.size() - before.rfind('\n'),
                                 cause.substr(0, 200)));
  }

 private:
  bool scalar(Json value) {
    visitor_.scalar(std::move(value));
    return true;
  }

  bool open(Json::value_t type) {
    constexpr int kMaxDepth = 64;
    if (depth_++ > kMaxDepth) throw InputError(source_ + " is nested too deeply");
    visitor_.open(type);
    return true;
  }

  bool close() {
    --depth_;
    visitor_.close();
    return true;
  }

  std::string_view text_;
  const std::string& source_;
  JsonVisitor& visitor_;
  int depth_ = 0;
};

// nlohmann's own builder can check only through a callback, with which a list of objects takes quadratic
// time.
class Builder : public JsonVisitor {
 public:
  Builder(Json& root, const std::string& source, JsonLimits limits)
      : root_(root), source_(source), limits_(limits) {}

  void scalar(Json value) override { add(std::move(value)); }
  void open(Json::value_t type) override { open_.push_back({add(type), values_}); }
  void key(std::string& name) override { key_ = std::move(name); }
  void close() override { open_.pop_back(); }

 private:
  struct Open {
    Json* container;  // Null if it is not kept.
    size_t values_before;
  };

  Json* add(Json value) {
    if (open_.empty()) return &(root_ = std::move(value));
    auto& [container, values_before] = open_.back();
    if (container != nullptr && container->size() == limits_.entries) {
      *std::exchange(container, nullptr) = Json(Json::value_t::discarded);
      values_ = values_before;
    }
    if (container == nullptr) return nullptr;
    if (++values_ > limits_.values)
      throw InputError(fmt::format("{} is over the limit of {} values", source_, limits_.values));
    if (container->is_array()) return &container->emplace_back(std::move(value));
    const auto [entry, is_new] = container->emplace(key_, std::move(value));
    if (!is_new) throw InputError(fmt::format("{} gives the key \"{:.60}\" twice", source_, key_));
    return &*entry;
  }

  Json& root_;
  const std::string& source_;
  JsonLimits limits_;
  std::vector<Open> open_;
  std::string key_;
  size_t values_ = 0;
};

}  // namespace

void read_json(std::string_view text, const std::string& source, JsonVisitor& visitor) {
  Events events(text, source, visitor);
  Json::sax_parse(to_strict(text).text, &events);
}

Json parse_json(std::string_view text, const std::string& source, JsonLimits limits) {
  Json root;
  Builder builder(root, source, limits);
  read_json(text, source, builder);
  return root;
}

}  // namespace attune
