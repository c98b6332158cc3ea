#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace attune::sim {

// The values of hipError_t that the simulator returns.
enum class Status : int {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  invalid_copy_direction = 21,
  no_device = 100,
  invalid_device = 101,
  invalid_image = 200,
  no_binary_for_gpu = 209,
  invalid_handle = 400,
  illegal_state = 401,
  not_found = 500,
  illegal_address = 700,
  launch_timeout = 702,
  launch_failure = 719,
  capture_unsupported = 900,
  capture_invalidated = 901,
  capture_wrong_thread = 908,
  unknown = 999,
};

// Anything that goes wrong inside the simulator. Every exported call turns it into a status and a message.
class Failure : public std::runtime_error {
 public:
  Failure(Status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  Status status() const { return status_; }

 private:
  Status status_;
};

template <class... Arguments>
[[noreturn]] void fail(Status status, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw Failure(status, fmt::format(format, std::forward<Arguments>(arguments)...));
}

}  // namespace attune::sim
