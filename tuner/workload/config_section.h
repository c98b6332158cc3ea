// Typed reading of a model's config.json, with errors that name the key.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <unordered_set>
#include <vector>

#include "core/shape.h"
#include "tuner/workload/config_defaults.h"
#include "tuner/workload/json.h"

namespace attune::inline model_config {

inline constexpr int kMaxLayers = 4096;

using Keys = std::initializer_list<const char*>;

// What was taken for granted because no key gave it.
enum class Fallback { kKvHeads, kHeadSize, kLayersAlike, kWindowInUse, kClassDefault };

// What reading a config has used, so that note_unread_keys can name the rest.
struct Trail {
  std::unordered_set<const Json*> values;
  std::set<Fallback> fallbacks;

  bool took(Fallback fallback) const { return fallbacks.contains(fallback); }
};

// The start of a value, or for a list or an object its kind, for a message.
std::string excerpt(const Json& value);

// An object of the config, or a stack of them in which the upper ones change the lower. Of several spellings
// the first that is present counts, and null is absent. Every key that is asked for joins the Trail.
class Section {
 public:
  Section(const Json& object, std::string prefix, Trail& trail)
      : objects_{{&object, std::move(prefix)}}, trail_(&trail) {}

  // Of the top object.
  const Json& json() const { return *objects_.front().json; }
  const std::string& prefix() const { return objects_.front().prefix; }
  Trail& trail() const { return *trail_; }

  // The result has the kClassDefaults of that family under its own keys. A null sets a default aside.
  Section of_family(std::string_view model_type) const;
  Section changed_by(const Section& changes) const;
  // From the result, `integer` takes a list for one number for each layer, and `repeating_integer` a list
  // of any length.
  Section of_layer(int layer) const;

  const Json* value(Keys keys) const { return find(keys).value; }
  bool has(Keys keys) const { return value(keys) != nullptr; }
  // 0 and 1 equal false and true. Text that differs has not been understood, so it does not join the Trail.
  bool equals(const char* key, const Json& expected) const;
  std::string_view model_type() const { return model_type_; }
  bool is_family(Families families) const { return families.has(model_type_); }
  // For keys that are understood, but have no effect here.
  void pass_over(Keys keys) const { find(keys); }

  std::optional<Section> section(Keys keys) const;
  std::optional<int> integer(Keys keys, int least = 1, int most = kMaxSeqlen) const;
  std::optional<int> repeating_integer(Keys keys, int least = 1) const;
  int required(Keys keys, int most = kMaxSeqlen) const;
  double number(Keys keys) const;
  std::string_view text(Keys keys) const;
  const Json* list(Keys keys) const;

  // With the objects that it lies in: "text_config.head_dim".
  std::string name_of(Keys keys) const { return find(keys).name(); }

 private:
  struct Object {
    const Json* json;
    std::string prefix;
  };

  struct Found {
    const Json* value = nullptr;
    std::string_view prefix;
    const char* key = "";

    std::string name() const { return std::string(prefix) + key; }
    const Json* as(bool (Json::*is_right_type)() const noexcept, const char* expected) const;
    [[noreturn]] void fail(const std::string& expected) const;
  };

  Found find(Keys keys, bool joins_trail = true) const;

  std::vector<Object> objects_;  // From the top down.
  Trail* trail_;
  std::optional<int> layer_;
  std::string_view model_type_;
};

}  // namespace attune::inline model_config
