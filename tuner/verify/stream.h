#pragma once

#include <functional>

#include "runtime/device.h"

namespace attune {

// A stream, with its graphs and timers. Its work is ordered after the device's earlier copies.
class Stream {
 public:
  explicit Stream(const Device& device);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  void* handle() const { return stream_.get(); }

  // Records what `enqueue` puts on the stream as a graph, which must not outlive the Stream.
  DriverObject capture(const std::function<void()>& enqueue) const;
  void replay(const DriverObject& graph) const { launch_graph_(graph.get(), handle()); }

  // The device's time for what `enqueue` puts on the stream. Waits for it.
  double time_us(const std::function<void()>& enqueue) const;

 private:
  const Device& device_;
  DriverCall<void*> destroy_stream_{device_, "hipStreamDestroy", "cuStreamDestroy_v2"};
  DriverCall<void*> destroy_event_{device_, "hipEventDestroy", "cuEventDestroy_v2"};
  DriverCall<void*> destroy_graph_{device_, "hipGraphExecDestroy", "cuGraphExecDestroy"};
  DriverCall<void*, void*> launch_graph_{device_, "hipGraphLaunch", "cuGraphLaunch"};
  DriverCall<void*, void*> record_{device_, "hipEventRecord", "cuEventRecord"};
  DriverCall<void*> wait_{device_, "hipEventSynchronize", "cuEventSynchronize"};
  DriverCall<float*, void*, void*> elapsed_{device_, "hipEventElapsedTime", "cuEventElapsedTime"};
  DriverObject stream_, start_, stop_;
};

}  // namespace attune
