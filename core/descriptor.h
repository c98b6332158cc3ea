#pragma once

#include <unistd.h>

namespace attune {

// Owns a file descriptor. A negative one, from a call that failed, stands for none.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  int descriptor() const { return number_; }

 private:
  int number_;
};

}  // namespace attune
