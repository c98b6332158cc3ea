// What the main() of each of attune's programs needs.
#pragma once

#include <functional>

namespace attune {

// The cores that this process may use.
int usable_cores();

// Runs a program's body. An exception becomes one line on standard error, and exit status 2 for bad input or
// 1 for a failure.
int exit_status_of(const char* program, const std::function<int()>& body);

}  // namespace attune
