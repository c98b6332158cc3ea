#include "simulator/machine/workgroup.h"

#include <algorithm>
#include <cstring>

namespace attune::sim {
namespace {

namespace amdhsa = llvm::amdhsa;

constexpr uint32_t kMaxScratchBytes = 128 << 10;

// VGPRs past the start of the AGPRs are other names for them. Some of AITER's kernels use those names and no
// AGPRs.
void check_register_use(const Kernel& kernel) {
  int vgprs = 0;
  int agprs = 0;
  for (const Instruction& instruction : kernel.instructions) {
    for (const auto* uses : {&instruction.reads, &instruction.writes}) {
      for (const RegisterUse& use : *uses) {
        if (use.first >= kFirstAgpr) agprs = std::max(agprs, use.end() - kFirstAgpr);
        if (use.first < kFirstAgpr) vgprs = std::max(vgprs, use.end() - kFirstVgpr);
      }
    }
  }
  if (agprs > kernel.agprs() || vgprs > (agprs == 0 ? kernel.vgprs() : kernel.agpr_offset())) {
    fail(Status::launch_failure,
         "{} uses {} VGPRs and {} AGPRs, and declares {} registers with AGPRs from {}", kernel.name, vgprs,
         agprs, kernel.vector_registers(), kernel.agpr_offset());
  }
}

// The SGPRs that every wave of the launch starts with.
std::vector<uint32_t> user_sgprs(const Launch& launch) {
  const amdhsa::kernel_descriptor_t& descriptor = launch.kernel.descriptor;
  std::vector<uint32_t> values;
  const auto add = [&](uint32_t property, int count, uint64_t value) {
    if ((descriptor.kernel_code_properties & property) == 0) return;
    for (int i = 0; i < count; ++i) values.push_back(value >> (i % 2 * 32));
  };
  constexpr uint64_t kUnset = ~uint64_t{0};
  add(amdhsa::KERNEL_CODE_PROPERTY_ENABLE_SGPR_PRIVATE_SEGMENT_BUFFER, 4, kUnset);
  add(amdhsa::KERNEL_CODE_PROPERTY_ENABLE_SGPR_DISPATCH_PTR, 2, launch.dispatch_packet.address());
  add(amdhsa::KERNEL_CODE_PROPERTY_ENABLE_SGPR_QUEUE_PTR, 2, kUnset);
  add(amdhsa::KERNEL_CODE_PROPERTY_ENABLE_SGPR_KERNARG_SEGMENT_PTR, 2, launch.arguments.address());
  add(amdhsa::KERNEL_CODE_PROPERTY_ENABLE_SGPR_DISPATCH_ID, 2, 0);
  add(amdhsa::KERNEL_CODE_PROPERTY_ENABLE_SGPR_FLAT_SCRATCH_INIT, 2, kUnset);
  add(amdhsa::KERNEL_CODE_PROPERTY_ENABLE_SGPR_PRIVATE_SEGMENT_SIZE, 1,
      descriptor.private_segment_fixed_size);
  const size_t first = AMDHSA_BITS_GET(descriptor.kernarg_preload, amdhsa::KERNARG_PRELOAD_SPEC_OFFSET);
  const size_t count = AMDHSA_BITS_GET(descriptor.kernarg_preload, amdhsa::KERNARG_PRELOAD_SPEC_LENGTH);
  for (size_t word = first; word < first + count && 4 * word < launch.argument_bytes.size(); ++word) {
    std::memcpy(&values.emplace_back(), &launch.argument_bytes[4 * word], 4);
  }
  values.resize(
      descriptor.compute_pgm_rsrc2 >> amdhsa::COMPUTE_PGM_RSRC2_GFX6_GFX120_USER_SGPR_COUNT_SHIFT & 31,
      kPoison);
  return values;
}

uint32_t initial_mode(uint32_t rsrc1) {
  const uint32_t rounding_and_denormals = rsrc1 >> amdhsa::COMPUTE_PGM_RSRC1_FLOAT_ROUND_MODE_32_SHIFT & 0xff;
  return rounding_and_denormals |
         (rsrc1 & amdhsa::COMPUTE_PGM_RSRC1_GFX6_GFX11_ENABLE_IEEE_MODE ? Wave::kIeee : 0) |
         (rsrc1 & amdhsa::COMPUTE_PGM_RSRC1_GFX9_PLUS_FP16_OVFL ? Wave::kSaturatesOverflow : 0);
}

}  // namespace

Workgroup::Workgroup(const Launch& launch, Observer& observer, bool reverses_waves)
    : launch_(launch),
      reverses_waves_(reverses_waves),
      waves_(std::make_unique_for_overwrite<Wave[]>(launch.waves_per_workgroup())),
      lds_(launch.lds_bytes()) {
  const Kernel& kernel = launch.kernel;
  check_register_use(kernel);
  if ((initial_mode(kernel.descriptor.compute_pgm_rsrc1) & 0xf) != 0) {
    fail(Status::launch_failure, "{} asks for a rounding mode other than nearest-even", kernel.name);
  }
  if (kernel.descriptor.private_segment_fixed_size > kMaxScratchBytes) {
    fail(Status::launch_failure, "{} asks for more scratch memory than a lane can have", kernel.name);
  }
  int index = 0;
  for (Wave& wave : waves()) {
    wave.index = index++;
    wave.launch = &launch;
    wave.observer = &observer;
    wave.lds = lds_;
    wave.scratch.resize(kLanes * kernel.descriptor.private_segment_fixed_size);
  }
}

void Workgroup::start(const Dim3& id) {
  std::ranges::fill(lds_, kPoisonByte);
  for (Wave& wave : waves()) {
    wave.workgroup_id = id;
    start_wave(wave);
  }
}

void Workgroup::start_wave(Wave& wave) const {
  const Kernel& kernel = launch_.kernel;
  std::memset(wave.vector(kFirstVgpr), kPoisonByte, kernel.vgprs() * sizeof(Lanes));
  std::memset(wave.vector(kFirstAgpr), kPoisonByte, kernel.agprs() * sizeof(Lanes));
  std::ranges::fill(wave.scratch, kPoisonByte);
  wave.scalars.fill(kPoison);
  wave.scalars[kScc] = 1;

  auto next_sgpr = std::ranges::copy(user_sgprs(launch_), wave.scalars.begin()).out;
  for (int axis = 0; axis < 3; ++axis) {
    if (kernel.descriptor.compute_pgm_rsrc2 & amdhsa::COMPUTE_PGM_RSRC2_ENABLE_SGPR_WORKGROUP_ID_X << axis) {
      *next_sgpr++ = wave.workgroup_id[axis];
    }
  }

  const Dim3& block = launch_.geometry.block;
  const uint32_t first_thread = wave.index * kLanes;
  const uint32_t lanes = std::min<uint32_t>(kLanes, volume(block) - first_thread);
  for (uint32_t lane = 0; lane < lanes; ++lane) {
    const uint32_t thread = first_thread + lane;
    const uint32_t row = thread / block[0];
    (*wave.vector(kFirstVgpr))[lane] = thread % block[0] | row % block[1] << 10 | row / block[1] << 20;
  }
  wave.set_pair(kExec, kAllLanes >> (kLanes - lanes));
  wave.mode = initial_mode(kernel.descriptor.compute_pgm_rsrc1);
  wave.next = kernel.entry;
  wave.current = &kernel.instructions[kernel.entry];
  wave.state = Wave::State::running;
}

bool Workgroup::resume(Wave::State state) {
  bool has_resumed = false;
  for (Wave& wave : waves()) {
    if (wave.state != state) continue;
    wave.state = Wave::State::running;
    has_resumed = true;
  }
  return has_resumed;
}

void Workgroup::fail_endless() {
  fail(Status::launch_timeout, "a workgroup has not ended after {} instructions", kInstructionLimit);
}

std::string describe_position(const Kernel& kernel, const Instruction& instruction, int wave,
                              const Dim3& workgroup) {
  return fmt::format("{} in wave {} of workgroup ({}, {}, {}) of {}", kernel.describe(instruction), wave,
                     workgroup[0], workgroup[1], workgroup[2], kernel.name);
}

std::string describe_position(const Wave& wave) {
  return describe_position(wave.launch->kernel, *wave.current, wave.index, wave.workgroup_id);
}

}  // namespace attune::sim
