// Typed reading of a model's config.json, with errors that name the key.
#pragma once

#include <fmt/core.h>

#include <optional>
#include <string>

#include "core/error.h"
#include "core/shape.h"
#include "tuner/workload/json.h"

namespace attune::inline model_config {

using Keys = std::initializer_list<const char*>;

// One object of the config. Of several spellings the first that is present counts, and null is absent.
class Section {
 public:
  Section(const Json& object, std::string prefix) : object_(&object), prefix_(std::move(prefix)) {}

  const Json& json() const { return *object_; }
  Section with(const Json& object) const { return {object, prefix_}; }

  bool has(Keys keys) const { return first_of(keys) != nullptr; }

  std::optional<Section> section(Keys keys) const {
    const Json* value = find(keys, &Json::is_object, "an object");
    if (value == nullptr) return std::nullopt;
    return Section(*value, prefix_ + first_of(keys) + ".");
  }

  std::optional<int> integer(Keys keys, int least = 1) const {
    const Json* value = find(keys, &Json::is_number, "a number");
    if (value == nullptr) return std::nullopt;
    const auto number = value->get<double>();
    if (number < least || number > kMaxSeqlen || number != static_cast<int>(number)) {
      fail(first_of(keys), fmt::format("a whole number from {} to {}", least, kMaxSeqlen));
    }
    return static_cast<int>(number);
  }

  int required(Keys keys) const {
    if (const auto value = integer(keys)) return *value;
    throw InputError(fmt::format("{}{} is missing", prefix_, *keys.begin()));
  }

  double number(Keys keys) const { return value_or(find(keys, &Json::is_number, "a number"), 0.0); }
  std::string text(Keys keys) const { return value_or(find(keys, &Json::is_string, "text"), std::string()); }
  const Json* list(Keys keys) const { return find(keys, &Json::is_array, "a list"); }
  bool equals(const char* key, const Json& value) const { return has({key}) && object_->at(key) == value; }

 private:
  template <class Value>
  static Value value_or(const Json* value, const Value& fallback) {
    return value != nullptr ? value->get<Value>() : fallback;
  }

  const char* first_of(Keys keys) const {
    for (const char* key : keys) {
      if (object_->contains(key) && !object_->at(key).is_null()) return key;
    }
    return nullptr;
  }

  const Json* find(Keys keys, bool (Json::*is_right_type)() const noexcept, const char* expected) const {
    const char* key = first_of(keys);
    if (key == nullptr) return nullptr;
    if (!(object_->at(key).*is_right_type)()) fail(key, expected);
    return &object_->at(key);
  }

  [[noreturn]] void fail(const char* key, const std::string& expected) const {
    throw InputError(fmt::format("{}{} must be {}, not {:.40}", prefix_, key, expected,
                                 object_->at(key).dump(-1, ' ', /*ensure_ascii=*/true)));
  }

  const Json* object_;
  std::string prefix_;
};

}  // namespace attune::inline model_config
