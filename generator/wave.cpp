#include "generator/wave.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "generator/numbers.h"

namespace attune::ir {
namespace {

// PTX shuffles and votes name their lanes by a mask, and shuffles also by the last lane that may be read.
constexpr int kAllLanes = -1;
constexpr int kLastLane = 31;
constexpr int kRawBuffer = 0x00020000;  // The last word of a buffer descriptor for untyped bytes.

// A new Vendor gets a parameter here, and so every caller must name its instruction.
template <class T>
T by_vendor(const Builder& b, T amd, T nvidia) {
  switch (traits(b.arch()).vendor) {
    case Vendor::kAmd: return amd;
    case Vendor::kNvidia: return nvidia;
  }
  std::abort();
}

Value special_register(Builder& b, std::string_view amd, std::string_view nvidia, Site site) {
  return b.op(by_vendor(b, amd, nvidia), {kI32}, {}, site)[0];
}

Value approximate(std::string_view amd, std::string_view nvidia, Value x, Site site) {
  return x.builder().intrinsic(by_vendor(x.builder(), amd, nvidia), {kF32}, {x}, site)[0];
}

// Whether one instruction swaps across this distance, with no trip through LDS.
bool has_swap(const Builder& b, int distance) {
  return traits(b.arch()).lane_swaps && (distance == 16 || distance == 32);
}

Value dpp(Value word, int control, Site site) {
  Builder& b = word.builder();
  const Value all = b.i32(0xF, site);
  return b.intrinsic("llvm.amdgcn.update.dpp", {kI32},
                     {word, word, b.i32(control, site), all, all, b.constant(kBool, {1, site})}, site)[0];
}

Value ptx_shuffle(std::string_view name, Value word, Value lane, Site site) {
  Builder& b = word.builder();
  return b.intrinsic(name, {kI32}, {b.i32(kAllLanes, site), word, lane, b.i32(kLastLane, site)}, site)[0];
}

}  // namespace

Value first_lane(Value word, Site site) {
  Builder& b = word.builder();
  return is_amd(b.arch()) ? b.op("rocdl.readfirstlane", {kI32}, {word}, site)[0]
                          : ptx_shuffle("llvm.nvvm.shfl.sync.idx.i32", word, b.i32(0, site), site);
}

Value from_lane(Value word, Value lane, Site site) {
  Builder& b = word.builder();
  return is_amd(b.arch()) ? b.op("rocdl.readlane", {kI32}, {word, lane}, site)[0]
                          : ptx_shuffle("llvm.nvvm.shfl.sync.idx.i32", word, lane, site);
}

Value count_lanes(Value condition, Site site) {
  Value count = condition.builder().i32(0, site);
  for (const Value word : ballot(condition, site)) count = count + count_ones(word, site);
  return count;
}

Value thread_index(Builder& b, Site site) {
  if (const auto pinned = b.pinned_thread_index()) return *pinned;
  return special_register(b, "rocdl.workitem.id.x", "nvvm.read.ptx.sreg.tid.x", site);
}

Value lane_index(Builder& b, Site site) { return Operand(thread_index(b, site), site) % wave_size(b.arch()); }

Value wave_index(Builder& b, Site site) {
  return first_lane(Operand(thread_index(b, site), site) / wave_size(b.arch()), site);
}

Value workgroup_index(Builder& b, Axis axis, Site site) {
  return axis == Axis::kX ? special_register(b, "rocdl.workgroup.id.x", "nvvm.read.ptx.sreg.ctaid.x", site)
                          : special_register(b, "rocdl.workgroup.id.y", "nvvm.read.ptx.sreg.ctaid.y", site);
}

Value workgroup_count(Builder& b, Site site) {
  return b.op("nvvm.read.ptx.sreg.nctaid.x", {kI32}, {}, site)[0];
}

Value count_up(Value address, Value last, Site site) {
  return address.builder().assembly("atom.relaxed.gpu.global.inc.u32 $0, [$1], $2;", "=r,l,r,~{memory}",
                                    {kI32}, {address, last}, site)[0];
}

void barrier(Builder& b, Site site) {
  if (!is_amd(b.arch())) {
    b.op("nvvm.barrier0", {}, {}, site);
    return;
  }
  b.fence_shared(Builder::Fence::kRelease, site);
  // The fence asks for this wait too, but LLVM drops that one at the head of a loop whose last pass still has
  // writes in flight.
  constexpr int kOnlyLgkmcntZero = 0xC07F;
  b.intrinsic("llvm.amdgcn.s.waitcnt", {}, {b.i32(kOnlyLgkmcntZero, site)}, site);
  b.op("rocdl.s.barrier", {}, {}, site);
  b.fence_shared(Builder::Fence::kAcquire, site);
}

Value pin(Value value, Site site) {
  Builder& b = value.builder();
  const char* constraints = by_vendor(b, "=v,0", value.type() == kF32 ? "=f,0" : "=r,0");
  return b.assembly("", constraints, {value.type()}, {value}, site)[0];
}

void without_hoisting(Builder& b, const Body& body, Site site) {
  constexpr int kMostThreads = 1024;
  b.with_pinned_inputs(Operand(pin(thread_index(b, site), site), site) & (kMostThreads - 1), body, site);
}

// Lowering turns off LLVM's hoisting for a loop that rarely repeats. The back end hoists too, but not past a
// pin.
void seldom_repeat(Builder& b, const std::function<Value()>& body, Site site) {
  const auto turn = [&] {
    Value again;
    without_hoisting(b, [&] { again = b.rarely(body(), site); }, site);
    return again;
  };
  b.repeat(turn, site);
}

void keep_order(Builder& b, Site site) {
  if (is_amd(b.arch())) b.intrinsic("llvm.amdgcn.sched.barrier", {}, {b.i32(0, site)}, site);
}

// The whole offset goes in the vector register, because sources disagree on whether the scalar one counts
// toward the bound.
Value load_bounded(Type type, Value base, Value offset_bytes, Value live_bytes, bool evicts_first,
                   Site site) {
  constexpr int kNonTemporal = 2;
  Builder& b = base.builder();
  const Value zero = b.i32(0, site);
  const Value buffer = b.op("rocdl.make.buffer.rsrc", {kBuffer},
                            {base.bits_as(kGlobalPointer, site), b.constant(kI16, {0, site}),
                             live_bytes.to(kI64, site), b.i32(kRawBuffer, site)},
                            site)[0];
  return b.op("rocdl.raw.ptr.buffer.load", {type},
              {buffer, offset_bytes, zero, b.i32(evicts_first ? kNonTemporal : 0, site)}, site)[0];
}

// It is assembly because LLVM would wait for such a load before every read of LDS, whichever stage that is
// of. The s_nop is the wait state that M0 needs.
void load_bounded_to_shared(int bytes, Value shared_offset, Value base, Value offset_bytes, Value live_bytes,
                            Site site) {
  Builder& b = base.builder();
  const Values address = base.bits_as(kI32[2], site).elements(site);
  const Value buffer = concat({address[0], address[1] & 0xFFFF, live_bytes, b.i32(kRawBuffer, site)}, site);
  b.assembly(fmt::format("s_nop 0\nbuffer_load_dword{} $1, $2, 0 offen lds", bytes == 16 ? "x4" : ""),
             "{m0},v,s,~{memory}", {},
             {b.shared_pointer(shared_offset, site).bits_as(kI32, site), offset_bytes, buffer}, site);
}

// The instruction adds its immediate to both addresses.
void load_to_shared(int bytes, Value shared_offset, Value address, int more_bytes, Site site) {
  Builder& b = address.builder();
  const Value place = b.shared_pointer(Operand(shared_offset, site) - more_bytes, site).bits_as(kI32, site);
  b.assembly(
      fmt::format("s_nop 0\nglobal_load_lds_dword{} $1, off offset:{}", bytes == 16 ? "x4" : "", more_bytes),
      "{m0},v,~{memory}", {}, {place, address}, site);
}

void await_loads(Builder& b, int later, Site site) {
  constexpr int kMostCounted = 63;
  b.assembly(fmt::format("s_waitcnt vmcnt({})", std::min(later, kMostCounted)), "~{memory}", {}, {}, site);
}

Value any_lane(Value condition, Site site) {
  Builder& b = condition.builder();
  if (is_amd(b.arch())) return differ({b.op("rocdl.ballot", {kI64}, {condition}, site)[0], site}, 0);
  return b.intrinsic("llvm.nvvm.vote.any.sync", {kBool}, {b.i32(kAllLanes, site), condition}, site)[0];
}

Values ballot(Value condition, Site site) {
  Builder& b = condition.builder();
  if (is_amd(b.arch()))
    return b.op("rocdl.ballot", {kI64}, {condition}, site)[0].bits_as(kI32[2], site).elements(site);
  return b.intrinsic("llvm.nvvm.vote.ballot.sync", {kI32}, {b.i32(kAllLanes, site), condition}, site);
}

Value exchange(Value value, const Operand& distance) {
  Builder& b = value.builder();
  const Site site = distance.site;
  const Value word = value.bits_as(kI32, site);
  if (!is_amd(b.arch())) {
    return ptx_shuffle("llvm.nvvm.shfl.sync.bfly.i32", word, distance.as(b, kI32), site)
        .bits_as(value.type(), site);
  }
  // Within four neighbours, DPP needs no trip through LDS. Its control lists each lane's source.
  if (const int64_t* near = std::get_if<int64_t>(&distance.content); near != nullptr && *near < 4) {
    return dpp(word, 0b11100100 ^ static_cast<int>(*near * 0b01010101), site).bits_as(value.type(), site);
  }
  const Value source_bytes = Operand(distance ^ lane_index(b, site), site) * 4;
  return b.op("rocdl.ds_bpermute", {kI32}, {source_bytes, word}, site)[0].bits_as(value.type(), site);
}

Value combine_lanes(Value value, int distance, Value (*combine)(const Operand&, const Operand&), Site site) {
  if (!has_swap(value.builder(), distance)) return combine({value, site}, exchange(value, {distance, site}));
  const auto [lower, upper] = swap_pairs(value, value, distance, site);
  return combine({lower, site}, upper);
}

Value reduce_lanes(Value value, Value (*combine)(const Operand&, const Operand&), Site site) {
  constexpr int kDppRowLanes = 16, kMirrorHalfRow = 0x141, kMirrorRow = 0x140;
  Builder& b = value.builder();
  const int lanes = wave_size(b.arch());
  for (int distance = 1; distance < (is_amd(b.arch()) ? 4 : lanes); distance *= 2)
    value = combine_lanes(value, distance, combine, site);
  if (!is_amd(b.arch())) return first_lane(value, site);
  // None of this takes a trip through LDS.
  for (int control : {kMirrorHalfRow, kMirrorRow}) value = combine({value, site}, dpp(value, control, site));
  Value all = first_lane(value, site);
  for (int lane = kDppRowLanes; lane < lanes; lane += kDppRowLanes)
    all = combine({all, site}, from_lane(value, b.i32(lane, site), site));
  return all;
}

std::array<Value, 2> sum_lanes(Value value, Site site) {
  Builder& b = value.builder();
  Value below = b.constant(value.type(), {0, site});
  for (int distance = 1; distance < wave_size(b.arch()); distance *= 2) {
    const Value other_half = exchange(value, {distance, site});
    below = below + select(equal(lane_index(b, site) & distance, 0), 0, other_half);
    value = value + other_half;
  }
  return {below, value};
}

std::array<Value, 2> swap_pairs(Value first, Value second, int distance, Site site) {
  Builder& b = first.builder();
  if (has_swap(b, distance)) {
    const Value no = b.constant(kBool, {0, site});
    const Values pair =
        b.intrinsic(distance == 16 ? "llvm.amdgcn.permlane16.swap" : "llvm.amdgcn.permlane32.swap",
                    {kI32, kI32}, {first.bits_as(kI32, site), second.bits_as(kI32, site), no, no}, site);
    return {pair[0].bits_as(first.type(), site), pair[1].bits_as(first.type(), site)};
  }
  const Value is_lower = equal(lane_index(b, site) & distance, 0);
  const Value received = exchange(select(is_lower, second, first), {distance, site});
  return {select(is_lower, first, received), select(is_lower, received, second)};
}

void let_next_kernel_start(Builder& b, Site site) {
  if (traits(b.arch()).overlapped_launches) b.assembly("griddepcontrol.launch_dependents;", "", {}, {}, site);
}

void await_previous_kernel(Builder& b, Site site) {
  if (traits(b.arch()).overlapped_launches) b.assembly("griddepcontrol.wait;", "~{memory}", {}, {}, site);
}

Value upper_halves(Value low, Value high, Site site) {
  Builder& b = low.builder();
  const Value first = low.bits_as(kI32, site), second = high.bits_as(kI32, site);
  return is_amd(b.arch())
             ? b.intrinsic("llvm.amdgcn.perm", {kI32}, {second, first, b.i32(0x07060302, site)}, site)[0]
             : b.intrinsic("llvm.nvvm.prmt", {kI32}, {first, second, b.i32(0x7632, site)}, site)[0];
}

Value magnitude(Value x, Site site) { return x.builder().intrinsic("llvm.fabs", {x.type()}, {x}, site)[0]; }

Value exp2(Value x, Site site) {
  return approximate("llvm.amdgcn.exp2", "llvm.nvvm.ex2.approx.ftz", x, site);
}

Value log2(Value x, Site site) {
  return approximate("llvm.amdgcn.log", "llvm.nvvm.lg2.approx.ftz.f", x, site);
}

Value reciprocal(Value x, Site site) {
  return approximate("llvm.amdgcn.rcp", "llvm.nvvm.rcp.approx.ftz.f", x, site);
}

}  // namespace attune::ir
