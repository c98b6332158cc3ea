// The flags for a Problem's parts that several commands share.
#pragma once

#include "cli/command.h"
#include "tuner/workload/spellings.h"

namespace attune {

void declare(const Command& command, CommonFlags& flags);
void declare(const Command& command, SparseFlags& flags);

}  // namespace attune
