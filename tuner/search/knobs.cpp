#include "tuner/search/knobs.h"

#include <algorithm>

#include "core/work_list.h"

namespace attune {

Knobs knobs_of(std::string_view schedule) {
  Knobs knobs;
  while (!schedule.empty()) {
    const std::string_view item = schedule.substr(0, schedule.find(','));
    schedule.remove_prefix(std::min(schedule.size(), item.size() + 1));
    const size_t equals = item.find('=');
    if (equals != std::string_view::npos) knobs.emplace(item.substr(0, equals), item.substr(equals + 1));
  }
  return knobs;
}

bool is_twin_with(const Kernel& kernel, int splits) {
  return is_listed(splits) ? kernel.heads_together > 0 : kernel.schedule.find(",list_") != std::string::npos;
}

}  // namespace attune
