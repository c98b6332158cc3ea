// What every target can do, each in its own way: identify a thread, cross lanes, and evaluate functions.
#pragma once

#include <array>

#include "generator/builder.h"

namespace attune::ir {

enum class Axis { kX, kY };

Value thread_index(Builder& b, Site site = Site::current());
Value lane_index(Builder& b, Site site = Site::current());
// The compiler knows that this one is the same in all lanes.
Value wave_index(Builder& b, Site site = Site::current());
Value workgroup_index(Builder& b, Axis axis, Site site = Site::current());
// Along x. Only on NVIDIA: AMD has it in the implicit arguments, which our kernels leave out.
Value workgroup_count(Builder& b, Site site = Site::current());

// Adds 1 to a counter in global memory, atomically, and gives what it held. After `last` comes 0. Only on
// NVIDIA: on AMD workgroups exchange nothing within a launch.
Value count_up(Value address, Value last, Site site = Site::current());

// Waits for the whole workgroup, whose writes to shared memory are then visible.
void barrier(Builder& b, Site site = Site::current());

// The same value, which the compiler must have computed by this point, and cannot trace back. It costs no
// instruction. Pure arithmetic otherwise drifts toward its uses, across any wait or barrier.
Value pin(Value value, Site site = Site::current());

// Builds `body` so that what it makes of the thread's index is made there, and not once ahead of a loop.
void without_hoisting(Builder& b, const Body& body, Site site = Site::current());

// Builder::repeat, where a second time is rare. Nothing is hoisted out of the loop, to hold a register all
// through it.
void seldom_repeat(Builder& b, const std::function<Value()>& body, Site site = Site::current());

// On AMD, the compiler moves no instruction across this point. ptxas takes no such order.
void keep_order(Builder& b, Site site = Site::current());

// For chips with bounded_loads. Bytes from `live_bytes` on read as zero. Both that and `base` are the same in
// all lanes. With `evicts_first` the caches need not keep what it reads.
Value load_bounded(Type type, Value base, Value offset_bytes, Value live_bytes, bool evicts_first,
                   Site site = Site::current());
// The same, straight into shared memory: lane i's `bytes` go to shared_offset + i * bytes. The compiler does
// not know that it is in flight, so await_loads must come before the barrier that publishes it.
void load_bounded_to_shared(int bytes, Value shared_offset, Value base, Value offset_bytes, Value live_bytes,
                            Site site = Site::current());
// The same from any address for each lane, plus a small `more_bytes`.
void load_to_shared(int bytes, Value shared_offset, Value address, int more_bytes = 0,
                    Site site = Site::current());
// On AMD, waits for all of the wave's loads but the last `later`.
void await_loads(Builder& b, int later, Site site = Site::current());

// All lanes of the wave must be active for these, down to swap_pairs.
Value any_lane(Value condition, Site site = Site::current());
// The first lane's i32. The compiler knows that the result is the same in all lanes.
Value first_lane(Value word, Site site = Site::current());
// The same for any lane, which all must name alike.
Value from_lane(Value word, Value lane, Site site = Site::current());
// In how many lanes the condition holds.
Value count_lanes(Value condition, Site site = Site::current());
// A bit for each lane, in i32 words.
Values ballot(Value condition, Site site = Site::current());
// The 32-bit value of the lane whose index is this one's XOR `distance`.
Value exchange(Value value, const Operand& distance);
// `combine` of this lane's and that lane's values. It must be commutative.
Value combine_lanes(Value value, int distance, Value (*combine)(const Operand&, const Operand&),
                    Site site = Site::current());

// `combine` over the whole wave's i32 values. The compiler knows that the result is the same in all lanes.
Value reduce_lanes(Value value, Value (*combine)(const Operand&, const Operand&),
                   Site site = Site::current());
// The sums over the lanes below this one, and over all lanes.
std::array<Value, 2> sum_lanes(Value value, Site site = Site::current());
// Between two lanes that are `distance` apart, a transposition of their 32-bit values: the lower lane gets
// both lanes' `first`, and the upper one both lanes' `second`, the lower lane's ahead.
std::array<Value, 2> swap_pairs(Value first, Value second, int distance, Site site = Site::current());

// On a chip with overlapped_launches, a kernel starts once the one before it has ended or has said that it
// may, and must wait before it touches memory that that one uses. Elsewhere these do nothing.
void let_next_kernel_start(Builder& b, Site site = Site::current());
void await_previous_kernel(Builder& b, Site site = Site::current());

// The upper 16 bits of two 32-bit values, as one i32.
Value upper_halves(Value low, Value high, Site site = Site::current());

Value magnitude(Value x, Site site = Site::current());

// The hardware's approximations, for f32. They are good to about 2 ulp, and flush denormals.
Value exp2(Value x, Site site = Site::current());
Value log2(Value x, Site site = Site::current());
Value reciprocal(Value x, Site site = Site::current());

}  // namespace attune::ir
