#include "tuner/workload/config_section.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.h"

namespace attune::inline model_config {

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

bool Section::is_family(Keys families) const {
  // The bottom object's, since a nested one may have a model_type of its own.
  const std::string_view type = Section(*objects_.back().json, "", *trail_).text({"model_type"});
  return std::ranges::any_of(families, [&](const char* family) { return type.starts_with(family); });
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

Section::Found Section::find(Keys keys) const {
  Found first;
  std::vector<const char*> cleared;  // By a null in an upper object.
  for (const Object& object : objects_) {
    for (const char* key : keys) {
      const auto entry = object.json->find(key);
      if (entry == object.json->end()) continue;
      trail_->values.insert(&*entry);
      if (entry->is_null()) cleared.push_back(key);
      if (first.value == nullptr && std::ranges::count(cleared, key) == 0)
        first = {&*entry, object.prefix, key};
    }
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
  throw InputError(fmt::format("{} must be {}, not {:.40}", name(), expected,
                               value->dump(-1, ' ', /*ensure_ascii=*/true)));
}

}  // namespace attune::inline model_config
