// What a trainer runs, given what a server runs.
#pragma once

#include "tuner/workload/workload.h"

namespace attune {

// The forward pass on unpaged K and V of the queries' type. why_no_backward says if it has a backward pass.
Problem trained_problem(Problem problem);

// Adds both passes of an item's trained_problem, where the workload lacks them. If it cannot, it adds a note.
void add_training(Workload& workload, const WorkItem& item);

// The same for each of its items, but for steps that decode from pages.
Workload with_training(const Workload& workload);

}  // namespace attune
