#include "core/pack_container.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/digest.h"

namespace attune {
namespace {

constexpr size_t kDigestBytes = 32;
constexpr int kMaxThreads = 1024;
constexpr int kMaxWorkgroupsPerUnit = 64;
constexpr int kMaxTile = 1 << 16;

}  // namespace

ContainerWriter::ContainerWriter(const ContainerFormat& format) : bytes_(format.magic) {
  number(format.version);
}

void ContainerWriter::number(size_t value) {
  for (int shift = 0; shift < 32; shift += 8) bytes_ += static_cast<char>(value >> shift);
}

void ContainerWriter::text(std::string_view value) {
  number(value.size());
  bytes_ += value;
}

void ContainerWriter::kernels(std::span<const Kernel> kernels) {
  std::map<std::string, size_t> indices;
  std::vector<Code> codes;
  for (const Kernel& kernel : kernels) {
    for (const auto& [role, entry] : kernel.entries) {
      if (indices.emplace(entry.code.digest(), codes.size()).second) codes.push_back(entry.code);
    }
  }
  number(codes.size());
  for (const Code& code : codes) text(code.bytes());
  number(kernels.size());
  for (const Kernel& kernel : kernels) {
    text(to_string(kernel.arch));
    text(to_string(kernel.problem));
    text(kernel.schedule);
    number(kernel.rows_per_workgroup);
    number(kernel.keys_per_block);
    number(kernel.resident_workgroups);
    number(kernel.balances_splits);
    number(kernel.workgroups_per_unit);
    if (kernel.problem.backward()) number(kernel.keys_per_workgroup);
    number(kernel.heads_together);
    text(kernel.contract);
    number(kernel.entries.size());
    for (const auto& [role, entry] : kernel.entries) {
      text(to_string(role));
      text(entry.name);
      number(entry.threads);
      number(entry.dynamic_shared_bytes);
      number(indices.at(entry.code.digest()));
    }
  }
}

std::string ContainerWriter::finish() const { return bytes_ + digest(bytes_); }

ContainerReader::ContainerReader(const ContainerFormat& format, std::string_view bytes)
    : noun_(format.noun), rest_(bytes) {
  if (!bytes.starts_with(format.magic)) throw InputError("not an attune " + std::string(noun_));
  take(format.magic.size());
  version_ = number(1);
  if (version_ > format.version) {
    throw InputError("the " + std::string(noun_) + " has format " + std::to_string(version_) +
                     ", from a newer attune; this one reads up to format " + std::to_string(format.version));
  }
  if (rest_.size() < kDigestBytes || !bytes.ends_with(digest(bytes.substr(0, bytes.size() - kDigestBytes)))) {
    fail("it is cut short, or its checksum is wrong");
  }
  rest_.remove_suffix(kDigestBytes);
}

int ContainerReader::number(int least, int most) {
  int64_t value = 0;
  int shift = 0;
  for (unsigned char byte : take(4)) value |= int64_t{byte} << std::exchange(shift, shift + 8);
  if (value < least || value > most) fail("the number " + std::to_string(value) + " is out of range");
  return static_cast<int>(value);
}

std::string_view ContainerReader::text() { return take(number()); }

std::string ContainerReader::name() {
  std::string result(text());
  std::ranges::replace_if(result, [](char byte) { return byte < ' ' || byte > '~'; }, '?');
  return result;
}

std::vector<Kernel> ContainerReader::kernels() {
  std::vector<Code> codes;
  for (int left = version_ > 1 ? number() : 0; left > 0; --left) codes.emplace_back(std::string(text()));
  std::vector<Kernel> kernels;
  for (int left = number(); left > 0; --left)
    kernels.push_back(version_ > 1 ? kernel(codes) : format_1_kernel());
  return kernels;
}

Kernel ContainerReader::kernel_names() {
  Kernel kernel{.arch = parse_value<Arch>(name(), "a kernel's architecture"),
                .problem = parse_problem(name()),
                .schedule = name()};
  if (std::max(kernel.problem.head_dim, kernel.problem.head_dim_v) > kMaxTile) fail("a head size is absurd");
  return kernel;
}

Kernel ContainerReader::kernel(std::span<const Code> codes) {
  Kernel kernel = kernel_names();
  kernel.rows_per_workgroup = number(1, kMaxTile);
  kernel.keys_per_block = number(1, kMaxTile);
  kernel.resident_workgroups = number(0, kMaxThreads);
  kernel.balances_splits = number(0, 1) != 0;
  kernel.workgroups_per_unit = number(1, kMaxWorkgroupsPerUnit);
  if (kernel.problem.backward()) kernel.keys_per_workgroup = number(1, kMaxTile);
  if (version_ > 2) kernel.heads_together = number(0, kMaxTile);
  kernel.contract = name();
  for (int left = number(); left > 0; --left) {
    const auto role = parse_value<Role>(name(), "an entry point's role");
    kernel.entries[role] = {.name = name(),
                            .threads = number(1, kMaxThreads),
                            .dynamic_shared_bytes = number(0, max_shared_bytes(kernel.arch)),
                            .code = codes[number(0, static_cast<int>(codes.size()) - 1)]};
  }
  std::vector<Role> roles = roles_of(kernel.problem, kernel.spills_scores());
  if (!kernel.takes_lists()) std::erase(roles, Role::kList);
  if (!std::ranges::is_permutation(roles, std::views::keys(kernel.entries)))
    fail("a kernel lacks an entry point, or has one of another pass");
  return kernel;
}

// One code object holds all five entry points, and the file describes only attention's.
Kernel ContainerReader::format_1_kernel() {
  Kernel kernel = kernel_names();
  if (kernel.problem.backward()) fail("format 1 has no backward pass");
  const std::string entry = name();
  const int threads = number(1, kMaxThreads);
  kernel.rows_per_workgroup = number(1, kMaxTile);
  kernel.keys_per_block = number(1, kMaxTile);
  const int dynamic_shared_bytes = number(0, max_shared_bytes(kernel.arch));
  kernel.resident_workgroups = number(0, kMaxThreads);
  kernel.balances_splits = number(0, 1) != 0;
  kernel.contract = name();
  const Code code{std::string(text())};
  kernel.entries = {{Role::kAttention, {entry, threads, dynamic_shared_bytes, code}},
                    {Role::kCombine, {"attune_combine", 256, 0, code}},
                    {Role::kAppend, {"attune_append", 256, 0, code}},
                    {Role::kMerge, {"attune_merge", 256, 0, code}},
                    {Role::kCheck, {"attune_check", wave_size(kernel.arch), 0, code}}};
  return kernel;
}

void ContainerReader::finish() const {
  if (!rest_.empty()) fail("it has bytes after its last record");
}

std::string_view ContainerReader::take(size_t size) {
  if (size > rest_.size()) fail("it is cut short");
  const std::string_view taken = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return taken;
}

void ContainerReader::fail(const std::string& cause) const {
  throw InputError("the " + std::string(noun_) + " is damaged: " + cause);
}

}  // namespace attune
