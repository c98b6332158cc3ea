// Names the keys of a config that may change its attention, but were not read or are not there.
#pragma once

#include "tuner/workload/config_section.h"

namespace attune::inline model_config {

// Each is called once the Section has been read, and returns notes.

// The keys of a decoder, and of the objects within it.
std::vector<std::string> unread_keys(const Section& decoder);

// The keys that a decoder leaves out, and for which its class may have a default that attune does not know.
std::vector<std::string> missing_keys(const Section& decoder);

// Only the unread keys that may give a size for which a Fallback was taken.
std::vector<std::string> unread_sizes(const Section& config);

// The objects beside the decoder's that have attention heads of their own, such as an audio encoder.
std::vector<std::string> unread_towers(const Section& outer);

}  // namespace attune::inline model_config
