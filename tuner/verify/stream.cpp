#include "tuner/verify/stream.h"

namespace attune {
namespace {

constexpr int kGlobalCaptureMode = 0;

DriverObject create(const DriverCall<void**, unsigned>& call, const DriverCall<void*>& destroy) {
  void* object = nullptr;
  call(&object, /*flags=*/0);
  return {object, {&destroy}};
}

}  // namespace

Stream::Stream(const Device& device) : device_(device) {
  stream_ = create({device, "hipStreamCreateWithFlags", "cuStreamCreate"}, destroy_stream_);
  for (DriverObject* event : {&start_, &stop_}) {
    *event = create({device, "hipEventCreateWithFlags", "cuEventCreate"}, destroy_event_);
  }
}

DriverObject Stream::capture(const std::function<void()>& enqueue) const {
  const DriverCall<void*, int> begin(device_, "hipStreamBeginCapture", "cuStreamBeginCapture_v2");
  const DriverCall<void*, void**> end(device_, "hipStreamEndCapture", "cuStreamEndCapture");
  const DriverCall<void*> destroy_recording(device_, "hipGraphDestroy", "cuGraphDestroy");
  const DriverCall<void**, void*, unsigned long long> instantiate(device_, "hipGraphInstantiateWithFlags",
                                                                  "cuGraphInstantiateWithFlags");
  const Device::Scope scope(device_);
  begin(handle(), kGlobalCaptureMode);
  enqueue();
  void* recording = nullptr;
  end(handle(), &recording);
  const DriverObject owner(recording, {&destroy_recording});
  void* graph = nullptr;
  instantiate(&graph, recording, /*flags=*/0);
  return {graph, {&destroy_graph_}};
}

double Stream::time_us(const std::function<void()>& enqueue) const {
  record_(start_.get(), handle());
  enqueue();
  record_(stop_.get(), handle());
  wait_(stop_.get());
  float milliseconds = 0;
  elapsed_(&milliseconds, start_.get(), stop_.get());
  return 1000.0 * milliseconds;
}

}  // namespace attune
