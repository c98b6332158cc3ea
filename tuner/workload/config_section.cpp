#include "tuner/workload/config_section.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.h"

namespace attune::inline model_config {

namespace {

// The value that a family's class gives a key, if kClassDefaults has it.
const Json* class_default(std::string_view model_type, std::string_view key) {
  static const std::vector<Json> kValues = [] {
    std::vector<Json> values;
    for (const ClassDefault& row : kClassDefaults) values.emplace_back(row.value);
    return values;
  }();
  for (size_t row = 0; row < kValues.size(); ++row) {
    if (kClassDefaults[row].key == key && kClassDefaults[row].families.has(model_type)) return &kValues[row];
  }
  return nullptr;
}

}  // namespace

std::string excerpt(const Json& value) {
  if (value.is_structured())
    return value.is_array() ? fmt::format("a list of {}", value.size()) : "an object";
  const Json start = value.is_string() ? Json(value.get_ref<const std::string&>().substr(0, 80)) : value;
  return start.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::ignore);
}

Section Section::of_family(std::string_view model_type) const {
  Section section = *this;
  section.model_type_ = model_type;
  return section;
}

Section Section::changed_by(const Section& changes) const {
  Section changed = *this;
  changed.objects_.insert(changed.objects_.begin(), changes.objects_.begin(), changes.objects_.end());
  return changed;
}

Section Section::of_layer(int layer) const {
  Section section = *this;
  section.layer_ = layer;
  return section;
}

bool Section::equals(const char* key, const Json& expected) const {
  const Json* value = find({key}, /*joins_trail=*/!expected.is_string()).value;
  if (value == nullptr) return false;
  if (expected.is_boolean() && value->is_number()) return (*value != 0) == expected.get<bool>();
  return *value == expected && has({key});
}

std::optional<Section> Section::section(Keys keys) const {
  const Found found = find(keys);
  if (found.as(&Json::is_object, "an object") == nullptr) return std::nullopt;
  return Section(*found.value, found.name() + ".", *trail_);
}

std::optional<int> Section::integer(Keys keys, int least, int most) const {
  Found found = find(keys);
  if (layer_ && found.value != nullptr && found.value->is_array()) {
    if (*layer_ >= std::ssize(*found.value)) found.fail("a number, or a list with one for each layer");
    found.value = &found.value->at(*layer_);
    if (found.value->is_null()) return std::nullopt;
  }
  if (found.as(&Json::is_number, "a number") == nullptr) return std::nullopt;
  const auto number = found.value->get<double>();
  if (number < least || number > most || number != static_cast<int>(number))
    found.fail(fmt::format("a whole number from {} to {}", least, most));
  return static_cast<int>(number);
}

std::optional<int> Section::repeating_integer(Keys keys, int least) const {
  const Json* cycle = value(keys);
  const bool repeats = layer_ && cycle != nullptr && cycle->is_array() && !cycle->empty();
  return repeats ? of_layer(*layer_ % cycle->size()).integer(keys, least) : integer(keys, least);
}

int Section::required(Keys keys, int most) const {
  if (const auto number = integer(keys, 1, most)) return *number;
  throw InputError(fmt::format("{}{} is missing", objects_.back().prefix, *keys.begin()));
}

double Section::number(Keys keys) const {
  const Json* number = find(keys).as(&Json::is_number, "a number");
  return number != nullptr ? number->get<double>() : 0;
}

std::string_view Section::text(Keys keys) const {
  const Json* text = find(keys).as(&Json::is_string, "text");
  return text != nullptr ? text->get_ref<const std::string&>() : std::string_view();
}

const Json* Section::list(Keys keys) const { return find(keys).as(&Json::is_array, "a list"); }

Section::Found Section::find(Keys keys, bool joins_trail) const {
  Found first;
  std::vector<const char*> cleared;  // By a null in an upper object.
  for (const Object& object : objects_) {
    for (const char* key : keys) {
      const auto entry = object.json->find(key);
      if (entry == object.json->end()) continue;
      if (joins_trail) trail_->values.insert(&*entry);
      if (entry->is_null()) cleared.push_back(key);
      if (first.value == nullptr && std::ranges::count(cleared, key) == 0)
        first = {&*entry, object.prefix, key};
    }
  }
  for (const char* key : keys) {
    if (first.value != nullptr || !cleared.empty()) break;
    first = {class_default(model_type_, key), objects_.back().prefix, key};
    if (first.value != nullptr) trail_->fallbacks.insert(Fallback::kClassDefault);
  }
  if (first.value != nullptr && first.value->is_discarded())
    throw InputError(fmt::format("{} is over the limit of {} entries", first.name(), kMaxLayers));
  return first;
}

const Json* Section::Found::as(bool (Json::*is_right_type)() const noexcept, const char* expected) const {
  if (value != nullptr && !(value->*is_right_type)()) fail(expected);
  return value;
}

void Section::Found::fail(const std::string& expected) const {
  throw InputError(fmt::format("{} must be {}, not {:.40}", name(), expected, excerpt(*value)));
}

}  // namespace attune::inline model_config
