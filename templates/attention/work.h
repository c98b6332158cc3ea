// What a workgroup computes at a time: a tile of rows of one sequence and KV head, against one split of its
// keys. A Scheduler hands these out.
#pragma once

#include <optional>

#include "templates/attention/key_blocks.h"
#include "templates/attention/sequence.h"

namespace attune::inline kernel_parts {

// One query token of one query head. A tile's rows past the end of the sequence repeat the last one, so they
// can be loaded and computed like any other.
struct Row {
  Value exists;
  Value position;  // In the sequence.
  Value head;
  Range<Value> visible;  // See visible_keys.
};

struct RowTile {
  // `index` counts within the tile.
  Row row(Value index) const;

  Problem problem;
  Sequence sequence;
  Value head_kv;
  Value first_row;
  Value rows;  // That exist.
  // If given, the rows are this head's queries alone. They may begin before the sequence, and `rows` is
  // unused.
  std::optional<Value> only_head;
};

struct WorkItem : RowTile {
  WorkItem(const Schedule& schedule, const RowTile& tile, Value split);

  // All that a wave needs to compute the item, but not to copy its keys, as i32 words. And back from those.
  Values words() const;
  static WorkItem from_words(const Variant& variant, const std::function<Values(int count)>& get);

  Value split;
  KeyBlocks blocks;

 private:
  explicit WorkItem(const Variant& variant);
  std::vector<Value*> values();
  Value* address();  // The one i64 among them, if any.
};

}  // namespace attune::inline kernel_parts
