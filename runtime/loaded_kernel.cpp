#include "runtime/loaded_kernel.h"

#include <elf.h>

#include <algorithm>
#include <cstring>

#include "core/integer.h"

namespace attune {
namespace {

void require_inside(std::string_view code, uint64_t offset, uint64_t size) {
  if (offset > code.size() || size > code.size() - offset) throw InputError("a kernel's code is cut short");
}

template <class Header>
Header header_at(std::string_view code, uint64_t table_offset, int index) {
  require_inside(code, table_offset, (index + 1) * sizeof(Header));
  Header header;
  std::memcpy(&header, code.data() + table_offset + index * sizeof(Header), sizeof(Header));
  return header;
}

uint32_t utility_workgroups(int64_t tokens, int heads, int threads_per_row) {
  const int64_t threads = tokens * heads * threads_per_row;
  if (threads > INT32_MAX - kUtilityThreads)
    throw InputError("the call needs over 2^31 threads; give it fewer tokens at a time");
  return ceil_div(threads, kUtilityThreads);
}

}  // namespace

void validate_code(const Kernel& kernel) {
  const std::string_view code = kernel.code;
  if (!code.starts_with(ELFMAG)) {
    const bool is_ptx = !is_amd(kernel.arch) && code.find(".version") != std::string_view::npos;
    if (!is_ptx) throw InputError("a kernel's code is not a code object");
    return;
  }
  const auto file = header_at<Elf64_Ehdr>(code, 0, 0);
  for (int index = 0; index < file.e_phnum; ++index) {
    const auto segment = header_at<Elf64_Phdr>(code, file.e_phoff, index);
    require_inside(code, segment.p_offset, segment.p_filesz);
  }
  for (int index = 0; index < file.e_shnum; ++index) {
    const auto section = header_at<Elf64_Shdr>(code, file.e_shoff, index);
    // Vendors' own section types, such as a cubin's shared memory, may have a size and no bytes.
    const bool has_bytes = section.sh_type != SHT_NOBITS && section.sh_type < SHT_LOPROC;
    if (has_bytes) require_inside(code, section.sh_offset, section.sh_size);
  }
}

LoadedKernel::LoadedKernel(const Device& device, const Kernel& kernel)
    : device_(device),
      kernel_(kernel),
      launch_(device, "hipModuleLaunchKernel", "cuLaunchKernel"),
      unload_(device, "hipModuleUnload", "cuModuleUnload") {
  if (kernel.arch != device.info().arch) {
    throw InputError("a kernel for " + to_string(kernel.arch) + " cannot run on " +
                     to_string(device.info().arch));
  }
  validate_code(kernel);
  const DriverCall<void**, const void*> load(device, "hipModuleLoadData", "cuModuleLoadData");
  const DriverCall<void**, void*, const char*> find(device, "hipModuleGetFunction", "cuModuleGetFunction");
  void* module = nullptr;
  load(&module, kernel.code.c_str());
  module_ = DriverObject(module, {&unload_});
  find(&attention_, module, kernel.entry.c_str());
  find(&combine_, module, kCombineEntry);
  find(&merge_, module, kMergeEntry);
  find(&append_, module, kAppendEntry);
  find(&check_, module, kCheckEntry);
  device.allow_dynamic_shared(attention_, kernel.dynamic_shared_bytes);
}

void LoadedKernel::launch_attention(Grid grid, const KernelArgs& args, void* stream) const {
  if (kernel_.resident_workgroups > 0) {
    // Tiles are dealt in pairs, and one that has no partner still takes two places.
    grid = {
        std::min<uint32_t>(2 * grid.x * grid.y, kernel_.resident_workgroups * device_.info().compute_units)};
  }
  launch(attention_, grid, kernel_.threads, kernel_.dynamic_shared_bytes, &args, stream);
}

void LoadedKernel::launch_combine(Grid grid, const KernelArgs& args, void* stream) const {
  launch(combine_, grid, kCombineThreads, 0, &args, stream);
}

void LoadedKernel::launch_merge(int batch, const MergeArgs& args, void* stream) const {
  const Grid grid{utility_workgroups(args.tokens, args.heads, merge_threads_per_row(kernel_.problem)),
                  static_cast<uint32_t>(batch)};
  launch(merge_, grid, kUtilityThreads, 0, &args, stream);
}

void LoadedKernel::launch_append(const AppendArgs& args, void* stream) const {
  const Grid grid{utility_workgroups(args.tokens, args.heads_kv, append_threads_per_row(kernel_.problem))};
  launch(append_, grid, kUtilityThreads, 0, &args, stream);
}

void LoadedKernel::launch_check(const CheckArgs& args, void* stream) const {
  launch(check_, {static_cast<uint32_t>(args.batch)}, wave_size(kernel_.arch), 0, &args, stream);
}

void LoadedKernel::launch(void* function, Grid grid, int threads, int shared_bytes, const void* args,
                          void* stream) const {
  if (grid.empty() || device_.launch_overlapped(function, grid, threads, shared_bytes, args, stream)) return;
  launch_(function, grid.x, grid.y, 1, threads, 1, 1, shared_bytes, stream, &args, nullptr);
}

}  // namespace attune
