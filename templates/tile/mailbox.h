#pragma once

#include "templates/tile/tile.h"

namespace attune::inline kernel_parts {

// One of several places in shared memory, through which a wave passes its registers to other waves, lane by
// lane. Together they take as many bytes as one message of each wave's. Barriers are the caller's job.
struct Mailbox {
  int offset_bytes;  // Of all the places; a multiple of a chunk.
  int places;
  Value place;

  void write(const Registers& message) const;
  // The message has the sizes and types of `like`.
  Registers read(Registers like) const;

 private:
  Value offset_of(int word, int words_together) const;
};

}  // namespace attune::inline kernel_parts
