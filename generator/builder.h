// Builds GPU kernels as MLIR, without exposing MLIR's headers, which are slow to compile.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/arch.h"
#include "generator/value.h"

namespace attune::ir {

struct Entry {
  std::string name;
  int threads = 0;
  int argument_bytes = 0;  // The size of the one struct that is passed by value.
  int shared_bytes = 0;
  int private_bytes = 0;        // For each thread, in memory.
  int workgroups_per_unit = 1;  // Registers are budgeted so that this many fit on a compute unit.
};

using Body = std::function<void()>;

// Operations that have been built but not yet placed, so that they can be spread among others.
class Deferred {
 public:
  // How many are left that will become instructions in the loop around them.
  int size() const { return ends_.size() - placed_; }
  // Moves the next `count` of those, with the free ones between, to where the builder is now.
  void place(int count);

 private:
  friend class Builder;
  Builder* builder_ = nullptr;
  std::vector<void*> operations_;
  std::vector<size_t> ends_;  // Where each counted operation's share of `operations_` ends.
  size_t placed_ = 0;
};

// Misuse, such as operands of different types, throws std::logic_error with the template's file and line.
class Builder {
 public:
  explicit Builder(Arch arch);
  ~Builder();

  Arch arch() const { return arch_; }
  int private_bytes() const { return private_bytes_; }  // The most that any entry declares.

  // Adds a kernel to the module. All that follows is called from within `body`.
  void kernel(const Entry& entry, const Body& body, Site site = Site::current());

  Value constant(Type type, const Operand& number);
  Value i32(int number, Site site = Site::current()) { return constant(kI32, {number, site}); }
  Value f32(double number, Site site = Site::current()) { return constant(kF32, {number, site}); }

  void when(Value condition, const Body& then, const Body& otherwise = {}, Site site = Site::current());
  // Runs `body` for the i32 indices begin, begin + step, ... below end. It is never unrolled.
  void loop(const Operand& begin, const Operand& end, const Operand& step,
            const std::function<void(Value index)>& body);

  // Runs `body` once, and again for as long as it returns true.
  void repeat(const std::function<Value()>& body, Site site = Site::current());

  // Takes back all that was built in this region since `mark`, which is a constant. It must all be placed
  // again before anything that depends on it. With `by_issue_slots`, a slow operation counts as several.
  Deferred take_back(Value mark, bool by_issue_slots = false);
  // The same condition, which is seldom true. What depends on it is laid out off the straight path.
  Value rarely(Value condition, Site site = Site::current());

  // Global addresses are i64 and shared ones i32 offsets, in bytes, aligned to the access's size up to 16.
  Value argument(Type type, size_t offset_bytes, Site site = Site::current());
  Value load(Type type, Value address, Site site = Site::current());
  // For words that do not change while the kernel runs. A uniform address makes it a scalar load on AMD.
  Value load_constant(Type type, Value address, Site site = Site::current());
  void store(Value address, Value value, Site site = Site::current());
  Value load_shared(Type type, Value offset, Site site = Site::current());
  void store_shared(Value offset, Value value, Site site = Site::current());
  Value shared_pointer(Value offset, Site site = Site::current());
  // Private memory is addressed like shared. The hardware finds room for it, for the resident threads only.
  Value load_private(Type type, Value offset, Site site = Site::current());
  void store_private(Value offset, Value value, Site site = Site::current());
  // Orders this thread's accesses to shared memory, as the rest of its workgroup sees them.
  enum class Fence { kRelease, kAcquire };
  void fence_shared(Fence kind, Site site = Site::current());

  // What a target needs for its own instructions: an operation of the rocdl or nvvm dialect that has no
  // attributes, an LLVM intrinsic, and inline assembly, which stays in order with the other side effects.
  using Types = std::vector<Type>;
  Values op(std::string_view name, const Types& results, const Values& operands, Site site = Site::current());
  Values intrinsic(std::string_view name, const Types& results, const Values& operands,
                   Site site = Site::current());
  Values assembly(std::string_view text, std::string_view constraints, const Types& results,
                  const Values& operands, Site site = Site::current());

  // For wave.h's seldom_repeat. Within `body` this is the thread's index, and arguments are read afresh.
  void with_pinned_inputs(Value thread_index, const Body& body, Site site);
  std::optional<Value> pinned_thread_index() const { return pinned_thread_index_; }

  struct State;  // Defined in mlir_state.h, for the generator's own files.
  State& state() const { return *state_; }

 private:
  Arch arch_;
  int private_bytes_ = 0;
  std::optional<Value> pinned_thread_index_;
  std::unique_ptr<State> state_;
};

}  // namespace attune::ir
