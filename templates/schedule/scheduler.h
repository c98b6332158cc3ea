// Hands out a launch's work, in the order of core/work_list.h or else of core/launch_geometry.h.
#pragma once

#include <functional>

#include "templates/attention/work.h"
#include "templates/schedule/list_reader.h"
#include "templates/tile/target.h"

namespace attune::inline kernel_parts {

// A workgroup gets the one item at its place in the order, or if the Schedule is persistent a series of them.
class Scheduler {
 public:
  using Body = std::function<void(const WorkItem&)>;

  Scheduler(Target& target, const Variant& variant)
      : b_(target.wave.builder()), target_(target), variant_(variant) {}

  // These run `body` for each of this workgroup's items that has rows. All lanes must be active. Waves that
  // only copy make the first call, and those that compute the second. Both get the same items in one order.
  void for_each_to_copy(const Body& body) const;
  void for_each(const Body& body) const;

 private:
  void find_each(const Body& body) const;

  // What a workgroup does next. With a list, `x` is the item's number.
  struct Turn {
    enum { kVisit, kSkip, kStop };
    Value action, x, y;
  };

  Turn own_turn() const;
  Turn paired_turn(Value round) const;
  TileShare on_grid(const Turn& turn) const;

  Builder& b_;
  Target& target_;
  Variant variant_;
};

template <class Int>
struct Dealt {
  Int pair;
  Int half;  // 0 for the heavy tile and 1 for the light one. More means that nothing is left.
};

// What a persistent workgroup does in a round. Causal tiles are paired from both ends of a sequence, so that
// all pairs weigh the same. A workgroup takes a pair's heavy tile in one round and its light one in the next,
// except that the last pairs are spread over any workgroups that would be idle.
template <class Int>
Dealt<Int> deal(const Int& round, const Int& workgroup, const Int& workgroups, const Int& pairs) {
  using std::max, std::min;
  const Int first = round / 2 * workgroups;
  const Int count = min(workgroups, pairs - first);
  // Each two rounds go along the workgroups and back, and likewise along the `count` pairs and back.
  const Int place = workgroup + round % 2 * (2 * (workgroups - workgroup) - 1);
  const Int half = min(max(place - count + 1, 0), 1) + min(max(place - 2 * count + 1, 0), 1);
  return {first + place + half * (2 * (count - place) - 1), half};
}

// A sequence's pairs of tiles are numbered with their KV head and split fastest, `per_tile` of those. This
// takes a few heads at a time through all the pairs instead. Tiles that skip blocks do not sweep in step, so
// they find each other's keys only if L2 holds those heads whole.
template <class Int>
Int in_bands(const Int& number, const Int& tile_pairs, const Int& per_tile) {
  using std::min;
  constexpr int kBand = 4;
  const Int own = number % (tile_pairs * per_tile), first_head = own / (tile_pairs * kBand) * kBand;
  const Int heads = min(per_tile - first_head, kBand), in_band = own - first_head * tile_pairs;
  return number - own + in_band / heads * per_tile + first_head + in_band % heads;
}

}  // namespace attune::inline kernel_parts
