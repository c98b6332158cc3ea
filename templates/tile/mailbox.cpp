#include "templates/tile/mailbox.h"

#include <bit>
#include <span>

#include "generator/wave.h"

namespace attune::inline kernel_parts {
namespace {

constexpr int kWordBytes = 4;

Values words_of(const Registers& message) {
  Values words;
  for (const Values& row : message) {
    for (Value value : row) {
      for (Value word : value.bits_as(ir::kI32[value.type().count]).elements()) words.push_back(word);
    }
  }
  return words;
}

// The words of one access, where that many are left.
int together(size_t left) { return std::min<int>(std::bit_floor(left), kChunkBytes / kWordBytes); }

}  // namespace

// Neighbouring threads' accesses are neighbours.
Value Mailbox::offset_of(int word, int words_together) const {
  const int lanes = wave_size(place.builder().arch());
  return (lane_index(place.builder()) + place * lanes) * (words_together * kWordBytes) +
         (offset_bytes + word * kWordBytes * places * lanes);
}

void Mailbox::write(const Registers& message) const {
  const Values words = words_of(message);
  for (int word = 0, count = 0; word < std::ssize(words); word += count) {
    count = together(words.size() - word);
    place.builder().store_shared(offset_of(word, count), concat(std::span(words).subspan(word, count)));
  }
}

Registers Mailbox::read(Registers like) const {
  Values words = words_of(like);
  for (int word = 0, count = 0; word < std::ssize(words); word += count) {
    count = together(words.size() - word);
    std::ranges::copy(place.builder().load_shared(ir::kI32[count], offset_of(word, count)).elements(),
                      words.begin() + word);
  }
  std::span<const Value> left = words;
  for (Values& row : like) {
    for (Value& value : row) {
      value = concat(left.first(value.type().count)).bits_as(value.type());
      left = left.subspan(value.type().count);
    }
  }
  return like;
}

}  // namespace attune::inline kernel_parts
