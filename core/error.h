#pragma once

#include <stdexcept>

namespace attune {

// The work failed although the request was sound. The message is one line that names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The request cannot be met as given: a bad flag, file, tensor or schedule.
class InputError : public Error {
 public:
  using Error::Error;
};

}  // namespace attune
