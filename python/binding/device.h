// Where one call runs, and what it must keep alive until its kernels are enqueued.
#pragma once

#include <utility>
#include <vector>

#include "tensor.h"

namespace attune::binding {

enum class Access { kRead, kWritten };

// An attune._devices.Device. Raises ValueError if attune cannot run where the tensor is.
nb::object device_of(const Tensor& tensor);

// A call ends with `finish`. If it does not get there, the caller's tensors get no copied results.
class Launcher {
 public:
  explicit Launcher(nb::handle device);
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  ~Launcher();

  nb::handle device() const { return device_; }
  void* stream() const { return stream_; }
  bool is_simulated() const { return mirror_.is_valid(); }

  // On the device. It is null for an empty tensor.
  template <class Element = void>
  Element* address(const Tensor& tensor, Access access = Access::kRead) {
    return static_cast<Element*>(is_simulated()          ? mirrored(tensor, access)
                                 : tensor.elements() > 0 ? tensor.data
                                                         : nullptr);
  }
  // A temporary that was freed before the launch could be handed out again, as the workspace.
  Tensor hold(nb::object temporary);
  // Bytes from PyTorch's allocator, which keeps them apart from other streams, and in place for a graph's
  // replays.
  nb::object allocate(uint64_t bytes) const;
  void* workspace(uint64_t bytes);
  // For a `source` that the call's kernels write.
  void copy_at_end(const Tensor& target, const Tensor& source);

  void finish();

 private:
  void* mirrored(const Tensor& tensor, Access access);

  nb::handle device_;
  void* stream_;
  nb::object mirror_;  // The simulator's copies of the tensors, or none.
  std::vector<nb::object> held_;
  std::vector<std::pair<nb::object, nb::object>> last_copies_;
};

}  // namespace attune::binding
