// What open_device chooses among. Each throws InputError if its driver or its device is missing.
#pragma once

#include <memory>
#include <string>

#include "runtime/device.h"

namespace attune {

int hip_device_count();
std::unique_ptr<Device> open_hip_device(int ordinal);
std::unique_ptr<Device> open_simulated_device(const std::string& chip);

int cuda_device_count();
std::unique_ptr<Device> open_cuda_device(int ordinal);

}  // namespace attune
