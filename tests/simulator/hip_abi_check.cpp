// Reads the simulator's devices through whichever HIP headers it is compiled against, and fails if a field,
// an attribute or an error code is not where they say.

#include <hip/hip_runtime_api.h>

#include <cstdio>
#include <string>

namespace {

int failures = 0;

void expect(bool holds, const char* text) {
  if (!holds) std::fprintf(stderr, "not so: %s\n", text);
  failures += !holds;
}

int attribute(hipDeviceAttribute_t which) {
  int value = -1;
  return hipDeviceGetAttribute(&value, which, 1) == hipSuccess ? value : -1;
}

}  // namespace

#define EXPECT(condition) expect(condition, #condition)
#define EXPECT_NAME(error) expect(std::string(hipGetErrorName(error)) == #error, #error)

int main() {
  struct {
    hipDeviceProp_t properties;
    char after = 'x';
  } guarded;
  hipDeviceProp_t& device = guarded.properties;
  EXPECT(hipGetDeviceProperties(&device, 1) == hipSuccess && guarded.after == 'x');
  EXPECT(std::string(device.name).find("MI355X") != std::string::npos);
  EXPECT(std::string(device.gcnArchName) == "gfx950:sramecc+:xnack-");
  EXPECT(device.totalGlobalMem == 288ULL << 30);
  EXPECT(device.sharedMemPerBlock == 163840 &&
         attribute(hipDeviceAttributeMaxSharedMemoryPerBlock) == 163840);
  EXPECT(device.maxSharedMemoryPerMultiProcessor == 163840);
  EXPECT(attribute(hipDeviceAttributeMaxSharedMemoryPerMultiprocessor) == 163840);
  EXPECT(device.warpSize == 64 && attribute(hipDeviceAttributeWarpSize) == 64);
  EXPECT(device.maxThreadsPerBlock == 1024 && attribute(hipDeviceAttributeMaxThreadsPerBlock) == 1024);
  EXPECT(device.maxThreadsDim[2] == 1024 && attribute(hipDeviceAttributeMaxBlockDimZ) == 1024);
  EXPECT(device.maxGridSize[0] == 0x7fffffff && attribute(hipDeviceAttributeMaxGridDimX) == 0x7fffffff);
  EXPECT(device.maxGridSize[2] == 65535 && attribute(hipDeviceAttributeMaxGridDimZ) == 65535);
  EXPECT(device.clockRate == 2400000 && attribute(hipDeviceAttributeClockRate) == 2400000);
  EXPECT(device.major == 9 && attribute(hipDeviceAttributeComputeCapabilityMajor) == 9);
  EXPECT(device.minor == 5 && attribute(hipDeviceAttributeComputeCapabilityMinor) == 5);
  EXPECT(device.multiProcessorCount == 256 && attribute(hipDeviceAttributeMultiprocessorCount) == 256);
  EXPECT(device.l2CacheSize == 4 << 20 && attribute(hipDeviceAttributeL2CacheSize) == 4 << 20);
  EXPECT(device.maxThreadsPerMultiProcessor == 2048 &&
         attribute(hipDeviceAttributeMaxThreadsPerMultiProcessor) == 2048);

  EXPECT_NAME(hipSuccess);
  EXPECT_NAME(hipErrorInvalidValue);
  EXPECT_NAME(hipErrorOutOfMemory);
  EXPECT_NAME(hipErrorInvalidMemcpyDirection);
  EXPECT_NAME(hipErrorNoDevice);
  EXPECT_NAME(hipErrorInvalidDevice);
  EXPECT_NAME(hipErrorInvalidImage);
  EXPECT_NAME(hipErrorNoBinaryForGpu);
  EXPECT_NAME(hipErrorInvalidHandle);
  EXPECT_NAME(hipErrorIllegalState);
  EXPECT_NAME(hipErrorNotFound);
  EXPECT_NAME(hipErrorIllegalAddress);
  EXPECT_NAME(hipErrorLaunchTimeOut);
  EXPECT_NAME(hipErrorLaunchFailure);
  EXPECT_NAME(hipErrorStreamCaptureUnsupported);
  EXPECT_NAME(hipErrorStreamCaptureInvalidated);
  EXPECT_NAME(hipErrorStreamCaptureWrongThread);
  std::printf("%d disagreements with HIP %d.%d\n", failures, HIP_VERSION_MAJOR, HIP_VERSION_MINOR);
  return failures == 0 ? 0 : 1;
}
