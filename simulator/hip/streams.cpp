// HIP's streams, events and graphs.

#include "simulator/hip/streams.h"

namespace attune::sim {
namespace {

using Graph = std::vector<std::function<void()>>;

struct Capture {
  CaptureMode mode;
  std::thread::id thread;
  bool is_invalidated = false;
  Graph graph;
};

struct Stream {
  Device* device;
  std::optional<Capture> capture;
};

struct Event {
  std::optional<double> time_us;
};

// Like the devices, these are never destroyed.
auto& streams = *new Handles<Stream>("stream");
auto& events = *new Handles<Event>("event");
auto& graphs = *new Handles<Graph>("graph");
auto& executable_graphs = *new Handles<Graph>("executable graph");

// The null stream, hipStreamLegacy and hipStreamPerThread.
bool is_default(void* stream) { return reinterpret_cast<uintptr_t>(stream) <= 2; }

Capture* capture_of(void* stream) {
  if (is_default(stream)) return nullptr;
  std::optional<Capture>& capture = streams.at(stream).capture;
  return capture ? &*capture : nullptr;
}

void refuse_if_capturing(void* stream, const char* call) {
  if (Capture* capture = capture_of(stream)) {
    capture->is_invalidated = true;
    fail(Status::capture_unsupported, "{} is not allowed on a stream that is capturing", call);
  }
}

int instantiate(void** executable, void* graph) {
  return api_call([&] { required(executable) = executable_graphs.create(graphs.at(graph)); });
}

}  // namespace

Device& device_of_stream(void* stream) {
  return is_default(stream) ? current_device() : *streams.at(stream).device;
}

void enqueue(void* stream, const std::function<void()>& work) {
  Capture* capture = capture_of(stream);
  if (capture == nullptr) return work();
  if (capture->is_invalidated)
    fail(Status::capture_invalidated, "an earlier call invalidated the stream's capture");
  capture->graph.push_back(work);
}

void refuse_during_capture(const char* call) {
  bool is_refused = false;
  for (auto& [handle, stream] : streams.all()) {
    if (!stream.capture || stream.capture->mode == CaptureMode::relaxed) continue;
    if (stream.capture->mode == CaptureMode::global || stream.capture->thread == std::this_thread::get_id()) {
      is_refused = stream.capture->is_invalidated = true;
    }
  }
  if (is_refused) fail(Status::capture_unsupported, "{} is not allowed while a stream is capturing", call);
}

extern "C" {

ATTUNE_SIM_API int hipStreamCreate(void** stream) {
  return api_call([&] { required(stream) = streams.create(&current_device()); });
}

ATTUNE_SIM_API int hipStreamCreateWithFlags(void** stream, unsigned /*flags*/) {
  return hipStreamCreate(stream);
}

ATTUNE_SIM_API int hipStreamDestroy(void* stream) {
  return api_call([&] { streams.destroy(stream); });
}

ATTUNE_SIM_API int hipStreamSynchronize(void* stream) {
  return api_call([&] { refuse_if_capturing(stream, "hipStreamSynchronize"); });
}

ATTUNE_SIM_API int hipStreamQuery(void* stream) {
  return api_call([&] { refuse_if_capturing(stream, "hipStreamQuery"); });
}

ATTUNE_SIM_API int hipStreamWaitEvent(void* stream, void* event, unsigned /*flags*/) {
  return api_call([&] {
    device_of_stream(stream);
    events.at(event);
  });
}

ATTUNE_SIM_API int hipDeviceSynchronize() {
  return api_call([] {
    for (auto& [handle, stream] : streams.all()) {
      if (stream.device == &current_device()) refuse_if_capturing(handle, "hipDeviceSynchronize");
    }
  });
}

ATTUNE_SIM_API int hipEventCreate(void** event) {
  return api_call([&] { required(event) = events.create(); });
}

ATTUNE_SIM_API int hipEventCreateWithFlags(void** event, unsigned /*flags*/) { return hipEventCreate(event); }

ATTUNE_SIM_API int hipEventDestroy(void* event) {
  return api_call([&] { events.destroy(event); });
}

ATTUNE_SIM_API int hipEventRecord(void* event, void* stream) {
  return api_call([&] {
    events.at(event);
    enqueue(stream,
            [event, &device = device_of_stream(stream)] { events.at(event).time_us = device.clock_us; });
  });
}

ATTUNE_SIM_API int hipEventSynchronize(void* event) {
  return api_call([&] { events.at(event); });
}

ATTUNE_SIM_API int hipEventQuery(void* event) { return hipEventSynchronize(event); }

ATTUNE_SIM_API int hipEventElapsedTime(float* milliseconds, void* start, void* stop) {
  return api_call([&] {
    const std::optional<double> start_us = events.at(start).time_us;
    const std::optional<double> stop_us = events.at(stop).time_us;
    if (!start_us || !stop_us) fail(Status::invalid_handle, "an event has not been recorded");
    required(milliseconds) = (*stop_us - *start_us) / 1000;
  });
}

ATTUNE_SIM_API int hipStreamBeginCapture(void* stream, CaptureMode mode) {
  return api_call([&] {
    if (is_default(stream)) fail(Status::capture_unsupported, "a default stream cannot capture");
    if (capture_of(stream) != nullptr) fail(Status::illegal_state, "the stream is already capturing");
    streams.at(stream).capture = Capture{mode, std::this_thread::get_id()};
  });
}

ATTUNE_SIM_API int hipStreamEndCapture(void* stream, void** graph) {
  return api_call([&] {
    required(graph) = nullptr;
    Capture* active = capture_of(stream);
    if (active == nullptr) fail(Status::illegal_state, "the stream is not capturing");
    if (active->mode != CaptureMode::relaxed && active->thread != std::this_thread::get_id()) {
      fail(Status::capture_wrong_thread, "only the thread that began a capture may end it");
    }
    Capture capture = std::move(*active);
    streams.at(stream).capture.reset();
    if (capture.is_invalidated) fail(Status::capture_invalidated, "an earlier call invalidated the capture");
    *graph = graphs.create(std::move(capture.graph));
  });
}

ATTUNE_SIM_API int hipStreamIsCapturing(void* stream, CaptureStatus* status) {
  return api_call([&] {
    const Capture* capture = capture_of(stream);
    required(status) = capture == nullptr        ? CaptureStatus::none
                       : capture->is_invalidated ? CaptureStatus::invalidated
                                                 : CaptureStatus::active;
  });
}

ATTUNE_SIM_API int hipGraphInstantiate(void** executable, void* graph, void** /*error_node*/, char* /*log*/,
                                       size_t /*log_bytes*/) {
  return instantiate(executable, graph);
}

ATTUNE_SIM_API int hipGraphInstantiateWithFlags(void** executable, void* graph,
                                                unsigned long long /*flags*/) {
  return instantiate(executable, graph);
}

ATTUNE_SIM_API int hipGraphLaunch(void* executable, void* stream) {
  return api_call([&] {
    for (const auto& work : executable_graphs.at(executable)) enqueue(stream, work);
  });
}

ATTUNE_SIM_API int hipGraphDestroy(void* graph) {
  return api_call([&] { graphs.destroy(graph); });
}

ATTUNE_SIM_API int hipGraphExecDestroy(void* executable) {
  return api_call([&] { executable_graphs.destroy(executable); });
}
}

}  // namespace attune::sim
