#include "generator/builder.h"

#include <fmt/format.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Dialect/SCF/IR/SCF.h>

#include <stdexcept>
#include <utility>

#include "generator/dialects.h"
#include "generator/mlir_state.h"
#include "generator/wave.h"

namespace attune::ir {
namespace {

namespace LLVM = mlir::LLVM;

// LLVM's address spaces, which AMD and NVIDIA number alike up to 4.
constexpr unsigned kGenericSpace = 0, kGlobalSpace = 1, kSharedSpace = 3, kConstantSpace = 4;
constexpr unsigned kAmdPrivateSpace = 5, kAmdBufferSpace = 8;
// Hopper's swizzled operands are laid out by absolute address, in a pattern of this period.
constexpr int kSharedAlignmentBytes = 1024;
constexpr int kSimdsPerUnit = 4;

unsigned alignment(Type type) { return std::min(type.bits() / 8, 16); }

mlir::Type pointer_type(Builder::State& state, unsigned space) {
  return LLVM::LLVMPointerType::get(&state.context, space);
}

mlir::Value pointer(Value address, unsigned space, Site site) {
  require(address.type() == kI64, "a global address must be an i64", site);
  Builder::State& state = address.builder().state();
  return state.create<LLVM::IntToPtrOp>(site, pointer_type(state, space), unwrap(address));
}

llvm::SmallVector<mlir::Value> unwrap_all(const Values& values) {
  return llvm::to_vector(llvm::map_range(values, unwrap));
}

// LLVM returns several results as one struct.
llvm::SmallVector<mlir::Type> packed_types(Builder::State& state, const Builder::Types& results) {
  llvm::SmallVector<mlir::Type> types;
  for (Type type : results) types.push_back(state.type(type));
  if (types.size() > 1) return {LLVM::LLVMStructType::getLiteral(&state.context, types)};
  return types;
}

Values unpack_results(Builder& builder, mlir::Operation* op, const Builder::Types& results, Site site) {
  Values values;
  for (size_t index = 0; index < results.size(); ++index) {
    mlir::Value value = op->getResult(0);
    if (results.size() > 1) value = builder.state().create<LLVM::ExtractValueOp>(site, value, int64_t(index));
    values.push_back(wrap(builder, value, results[index]));
  }
  return values;
}

// LLVM's function attributes, as key and value.
std::vector<std::pair<std::string, std::string>> kernel_attributes(Arch arch, const Entry& entry) {
  if (!is_amd(arch)) {
    return {{"nvvm.reqntid", std::to_string(entry.threads)},
            {"nvvm.minctasm", std::to_string(entry.workgroups_per_unit)}};
  }
  const int waves = entry.threads / wave_size(arch) * entry.workgroups_per_unit;
  const int waves_per_simd = std::max(waves / kSimdsPerUnit, 1);
  std::vector<std::pair<std::string, std::string>> attributes = {
      {"amdgpu-flat-work-group-size", fmt::format("{0},{0}", entry.threads)},
      {"amdgpu-waves-per-eu", fmt::format("{0},{0}", waves_per_simd)},
      {"uniform-work-group-size", "true"},
      {"amdgpu-implicitarg-num-bytes", "0"}};
  // A lone wave may have 256 AGPRs on top of its 256 VGPRs. Otherwise they share one budget, and AGPRs only
  // add copies.
  if (waves_per_simd > 1) attributes.emplace_back("amdgpu-agpr-alloc", "0,0");
  return attributes;
}

// Roughly how long an operation keeps a wave of AMD's from issuing another, in plain instructions.
int issue_slots(Arch arch, mlir::Operation& op) {
  if (auto call = mlir::dyn_cast<LLVM::CallIntrinsicOp>(op))
    return call.getIntrin() == "llvm.amdgcn.exp2" ? traits(arch).transcendental_slots : 1;
  // A pin is empty. The rest are mostly direct loads, each with a move to M0 and a wait state.
  if (auto assembly = mlir::dyn_cast<LLVM::InlineAsmOp>(op)) return assembly.getAsmString().empty() ? 0 : 3;
  if (mlir::isa<mlir::arith::ExtUIOp, mlir::arith::TruncIOp>(op)) return 0;
  if (op.getNumResults() != 1 || !op.getResult(0).getType().isInteger(64)) return 1;
  return mlir::isa<mlir::arith::MulIOp>(op) ? 3 : 2;
}

// AMD kernels declare their shared memory. CUDA allows more than 48 KiB only when the launch asks for it.
LLVM::GlobalOp declare_shared(Builder& builder, const Entry& entry, Site site) {
  Builder::State& state = builder.state();
  const bool declared = !traits(builder.arch()).dynamic_shared;
  const auto type = LLVM::LLVMArrayType::get(state.ops.getI8Type(), declared ? entry.shared_bytes : 0);
  return state.create<LLVM::GlobalOp>(
      site, type, /*isConstant=*/false, declared ? LLVM::Linkage::Internal : LLVM::Linkage::External,
      entry.name + "_shared", mlir::Attribute(), kSharedAlignmentBytes, kSharedSpace);
}

mlir::Type stack_pointer_type(Builder& builder) {
  return pointer_type(builder.state(), is_amd(builder.arch()) ? kAmdPrivateSpace : kGenericSpace);
}

mlir::Value declare_private(Builder& builder, const Entry& entry, Site site) {
  Builder::State& state = builder.state();

  return state.create<LLVM::AllocaOp>(site, stack_pointer_type(builder), state.ops.getI8Type(),
                                      unwrap(builder.i32(entry.private_bytes, site)), /*alignment=*/16);
}

mlir::Value private_pointer(Value offset, Site site) {
  Builder::State& state = offset.builder().state();
  require(state.private_base != nullptr, "this kernel has no private memory", site);
  return state.create<LLVM::GEPOp>(site, state.private_base.getType(), state.ops.getI8Type(),
                                   state.private_base, mlir::ValueRange(unwrap(offset)),
                                   LLVM::GEPNoWrapFlags::inbounds);
}

void build_region(Builder::State& state, mlir::Block& block, const Body& body) {
  const mlir::OpBuilder::InsertionGuard guard(state.ops);
  state.ops.setInsertionPoint(block.getTerminator());
  body();
}

}  // namespace

void require(bool holds, std::string_view rule, Site site) {
  if (!holds) throw std::logic_error(fmt::format("{}:{}: {}", site.file_name(), site.line(), rule));
}

mlir::Location Builder::State::location(Site site) {
  return mlir::FileLineColLoc::get(&context, site.file_name(), site.line(), 0);
}

mlir::Type Builder::State::type(Type type) {
  if (type.count > 1) return mlir::VectorType::get({type.count}, this->type(type[1]));
  switch (type.scalar) {
    case Scalar::kF16: return ops.getF16Type();
    case Scalar::kBf16: return ops.getBF16Type();
    case Scalar::kF32: return ops.getF32Type();
    case Scalar::kSharedPointer: return pointer_type(*this, kSharedSpace);
    case Scalar::kGlobalPointer: return pointer_type(*this, kGlobalSpace);
    case Scalar::kBuffer: return pointer_type(*this, kAmdBufferSpace);
    default: return ops.getIntegerType(type.bits());
  }
}

Builder::Builder(Arch arch) : arch_(arch), state_(std::make_unique<State>()) {
  load_dialects(state_->context, arch);
  state_->module = mlir::ModuleOp::create(state_->location(Site::current()));
}

Builder::~Builder() = default;

void Builder::kernel(const Entry& entry, const Body& body, Site site) {
  mlir::OpBuilder& ops = state_->ops;
  ops.setInsertionPointToEnd(state_->module->getBody());
  LLVM::GlobalOp shared = entry.shared_bytes > 0 ? declare_shared(*this, entry, site) : nullptr;

  const bool amd = is_amd(arch_);
  const auto type = LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(&state_->context),
                                                pointer_type(*state_, amd ? kConstantSpace : kGenericSpace));
  auto function = state_->create<LLVM::LLVMFuncOp>(site, entry.name, type);
  function.setCConv(amd ? LLVM::CConv::AMDGPU_KERNEL : LLVM::CConv::PTX_Kernel);
  function.setConvergent(true);
  function.setArgAttr(0, amd ? "llvm.byref" : "llvm.byval",
                      mlir::TypeAttr::get(LLVM::LLVMArrayType::get(ops.getI8Type(), entry.argument_bytes)));
  function.setArgAttr(0, "llvm.align", ops.getI64IntegerAttr(8));
  llvm::SmallVector<mlir::Attribute> attributes;
  for (const auto& [key, value] : kernel_attributes(arch_, entry)) {
    attributes.push_back(ops.getStrArrayAttr({key, value}));
  }
  function.setPassthroughAttr(ops.getArrayAttr(attributes));

  state_->entry_block = function.addEntryBlock(ops);
  state_->argument_base = state_->entry_block->getArgument(0);
  ops.setInsertionPointToEnd(state_->entry_block);
  state_->shared_base = shared ? state_->create<LLVM::AddressOfOp>(site, shared).getResult() : mlir::Value();
  private_bytes_ = std::max(private_bytes_, entry.private_bytes);
  state_->private_base = entry.private_bytes > 0 ? declare_private(*this, entry, site) : mlir::Value();
  body();
  state_->create<LLVM::ReturnOp>(site, mlir::ValueRange());
}

void Builder::when(Value condition, const Body& then, const Body& otherwise, Site site) {
  require(condition.type() == kBool, "a condition must be a bool", site);
  auto branch = state_->create<mlir::scf::IfOp>(site, unwrap(condition), static_cast<bool>(otherwise));
  build_region(*state_, *branch.thenBlock(), then);
  if (otherwise) build_region(*state_, *branch.elseBlock(), otherwise);
}

void Builder::loop(const Operand& begin, const Operand& end, const Operand& step,
                   const std::function<void(Value)>& body) {
  const Site site = begin.site;
  const Value first = begin.as(*this, kI32), limit = end.as(*this, kI32), stride = step.as(*this, kI32);
  // The test is at the bottom. LLVM will not move it there when many values go round the loop, and then
  // copies them.
  when(
      Operand(first, site) < limit,
      [&] {
        Var index(first, site);
        repeat(
            [&] {
              body(index.get(site));
              index.set(Operand(index.get(site), site) + stride, site);
              return Operand(index.get(site), site) < limit;
            },
            site);
      },
      {}, site);
}

void Builder::repeat(const std::function<Value()>& body, Site site) {
  auto loop = state_->create<mlir::scf::WhileOp>(site, mlir::TypeRange(), mlir::ValueRange());
  const mlir::OpBuilder::InsertionGuard guard(state_->ops);
  state_->ops.createBlock(&loop.getBefore());
  const Value again = body();
  state_->create<mlir::scf::ConditionOp>(site, unwrap(again), mlir::ValueRange());
  state_->ops.createBlock(&loop.getAfter());
  state_->create<mlir::scf::YieldOp>(site);
}

// What is computed only from constants, arguments and values from before the loop is free: LLVM hoists it.
Deferred Builder::take_back(Value mark, bool by_issue_slots) {
  mlir::OpBuilder& ops = state_->ops;
  const mlir::Block::iterator end = ops.getInsertionPoint();
  mlir::Operation* marker = unwrap(mark).getDefiningOp();
  const auto loop = marker->getParentOfType<mlir::scf::WhileOp>();
  llvm::DenseMap<mlir::Operation*, bool> known;
  const std::function<bool(mlir::Operation*)> varies = [&](mlir::Operation* op) {
    if (op == nullptr) return false;
    if (mlir::isa<LLVM::AllocaOp>(op)) return true;
    if (loop && !loop->isAncestor(op)) return false;
    if (const auto found = known.find(op); found != known.end()) return found->second;
    const bool result = op->getNumResults() == 0 || llvm::any_of(op->getOperands(), [&](mlir::Value operand) {
                          return varies(operand.getDefiningOp());
                        });
    return known[op] = result;
  };
  Deferred deferred;
  deferred.builder_ = this;
  for (mlir::Operation& op : llvm::make_range(std::next(marker->getIterator()), end)) {
    deferred.operations_.push_back(&op);
    const bool is_variable =
        mlir::isa<LLVM::LoadOp, LLVM::StoreOp>(op) && op.getOperands().back().getDefiningOp<LLVM::AllocaOp>();
    const bool only_renames = op.getName().getDialectNamespace() == "vector" ||
                              mlir::isa<LLVM::BitcastOp, LLVM::GEPOp, LLVM::IntToPtrOp>(op);
    if (is_variable || only_renames || !varies(&op)) continue;
    deferred.ends_.insert(deferred.ends_.end(), by_issue_slots ? issue_slots(arch_, op) : 1,
                          deferred.operations_.size());
  }
  if (!deferred.ends_.empty()) deferred.ends_.back() = deferred.operations_.size();
  return deferred;
}

void Deferred::place(int count) {
  if (count == 0) return;
  mlir::OpBuilder& ops = builder_->state().ops;
  const size_t first = placed_ == 0 ? 0 : ends_[placed_ - 1];
  placed_ += count;
  for (size_t index = first; index < ends_.at(placed_ - 1); ++index) {
    static_cast<mlir::Operation*>(operations_[index])
        ->moveBefore(ops.getInsertionBlock(), ops.getInsertionPoint());
  }
}

Value Builder::rarely(Value condition, Site site) {
  return intrinsic("llvm.expect", {kBool}, {condition, constant(kBool, {0, site})}, site)[0];
}

void Builder::with_pinned_inputs(Value thread_index, const Body& body, Site site) {
  const mlir::Value arguments = state_->argument_base;
  if (is_amd(arch_)) {
    state_->argument_base =
        state_
            ->create<LLVM::InlineAsmOp>(site, arguments.getType(), arguments, "", "=s,0",
                                        /*has_side_effects=*/true, /*is_align_stack=*/false,
                                        LLVM::TailCallKind::None, LLVM::AsmDialectAttr(), mlir::ArrayAttr())
            .getRes();
  }
  const std::optional<Value> outer = std::exchange(pinned_thread_index_, thread_index);
  body();
  pinned_thread_index_ = outer;
  state_->argument_base = arguments;
}

Value Builder::argument(Type type, size_t offset_bytes, Site site) {
  const mlir::Value base = state_->argument_base;
  const mlir::Value field =
      state_->create<LLVM::GEPOp>(site, base.getType(), state_->ops.getI8Type(), base,
                                  llvm::ArrayRef<LLVM::GEPArg>(static_cast<int32_t>(offset_bytes)));
  return wrap(*this, state_->create<LLVM::LoadOp>(site, state_->type(type), field, alignment(type[1])), type);
}

Value Builder::load(Type type, Value address, Site site) {
  const mlir::Value source = pointer(address, kGlobalSpace, site);
  return wrap(*this, state_->create<LLVM::LoadOp>(site, state_->type(type), source, alignment(type)), type);
}

Value Builder::load_constant(Type type, Value address, Site site) {
  const mlir::Value source = pointer(address, is_amd(arch_) ? kConstantSpace : kGlobalSpace, site);
  auto load = state_->create<LLVM::LoadOp>(site, state_->type(type), source, alignment(type));
  // In PTX this would give ld.global.nc, which may move above the wait for the kernel that writes the word.
  load.setInvariant(is_amd(arch_));
  // Left free, it would sink to its first use and lose its head start. In PTX a volatile load bypasses L1.
  load.setVolatile_(is_amd(arch_));
  return is_amd(arch_) ? wrap(*this, load, type) : pin(wrap(*this, load, type), site);
}

void Builder::store(Value address, Value value, Site site) {
  state_->create<LLVM::StoreOp>(site, unwrap(value), pointer(address, kGlobalSpace, site),
                                alignment(value.type()));
}

Value Builder::shared_pointer(Value offset, Site site) {
  const mlir::Value base = state_->shared_base;
  require(base != nullptr, "this kernel has no shared memory", site);
  require(offset.type() == kI32, "a shared offset must be an i32", site);
  return wrap(*this,
              state_->create<LLVM::GEPOp>(site, base.getType(), state_->ops.getI8Type(), base,
                                          mlir::ValueRange(unwrap(offset))),
              kSharedPointer);
}

Value Builder::load_shared(Type type, Value offset, Site site) {
  const mlir::Value source = unwrap(shared_pointer(offset, site));
  return wrap(*this, state_->create<LLVM::LoadOp>(site, state_->type(type), source, alignment(type)), type);
}

void Builder::store_shared(Value offset, Value value, Site site) {
  state_->create<LLVM::StoreOp>(site, unwrap(value), unwrap(shared_pointer(offset, site)),
                                alignment(value.type()));
}

Value Builder::load_private(Type type, Value offset, Site site) {
  const mlir::Value source = private_pointer(offset, site);
  return wrap(*this, state_->create<LLVM::LoadOp>(site, state_->type(type), source, alignment(type)), type);
}

void Builder::store_private(Value offset, Value value, Site site) {
  state_->create<LLVM::StoreOp>(site, unwrap(value), private_pointer(offset, site), alignment(value.type()));
}

void Builder::fence_shared(Fence kind, Site site) {
  const auto ordering =
      kind == Fence::kRelease ? LLVM::AtomicOrdering::release : LLVM::AtomicOrdering::acquire;
  auto fence = state_->create<LLVM::FenceOp>(site, ordering, is_amd(arch_) ? "workgroup" : "block");
  // Without this, the fence would also wait for the global loads that are in flight.
  if (is_amd(arch_)) {
    fence->setAttr("llvm.mmra", LLVM::MMRATagAttr::get(&state_->context, "amdgpu-synchronize-as", "local"));
  }
}

Values Builder::op(std::string_view name, const Types& results, const Values& operands, Site site) {
  mlir::OperationState op(state_->location(site), name, unwrap_all(operands), packed_types(*state_, results));
  require(op.name.isRegistered(), fmt::format("there is no operation {}", name), site);
  return unpack_results(*this, state_->ops.create(op), results, site);
}

Values Builder::intrinsic(std::string_view name, const Types& results, const Values& operands, Site site) {
  auto call = state_->create<LLVM::CallIntrinsicOp>(
      site, mlir::TypeRange(packed_types(*state_, results)), state_->ops.getStringAttr(name),
      mlir::ValueRange(unwrap_all(operands)), LLVM::FastmathFlagsAttr());
  return unpack_results(*this, call, results, site);
}

Values Builder::assembly(std::string_view text, std::string_view constraints, const Types& results,
                         const Values& operands, Site site) {
  auto call = state_->create<LLVM::InlineAsmOp>(
      site, mlir::TypeRange(packed_types(*state_, results)), mlir::ValueRange(unwrap_all(operands)),
      llvm::StringRef(text), llvm::StringRef(constraints), /*has_side_effects=*/true,
      /*is_align_stack=*/false, LLVM::TailCallKind::None, LLVM::AsmDialectAttr(), mlir::ArrayAttr());
  return unpack_results(*this, call, results, site);
}

Value Value::bits_as(Type type, Site site) const {
  require(type.bits() == type_.bits(), "reinterpreting keeps the size", site);
  if (type == type_) return *this;
  Builder::State& state = builder_->state();
  const mlir::Type to = state.type(type);
  const mlir::Value from = unwrap(*this);
  if (mlir::isa<LLVM::LLVMPointerType>(to)) {
    return wrap(*builder_, state.create<LLVM::IntToPtrOp>(site, to, from), type);
  }
  if (mlir::isa<LLVM::LLVMPointerType>(from.getType())) {
    return wrap(*builder_, state.create<LLVM::PtrToIntOp>(site, to, from), type);
  }
  return wrap(*builder_, state.create<LLVM::BitcastOp>(site, to, from), type);
}

// The slot is a stack allocation, which LLVM turns into registers. It keeps the type of what it holds.
Var::Var(Value initial, Site site) {
  Builder& builder = initial.builder();
  Builder::State& state = builder.state();
  {
    const mlir::OpBuilder::InsertionGuard guard(state.ops);
    state.ops.setInsertionPointToStart(state.entry_block);
    const mlir::Type type = stack_pointer_type(builder);
    const mlir::Value one = unwrap(builder.i32(1, site));
    slot_ = wrap(builder, state.create<LLVM::AllocaOp>(site, type, state.type(initial.type()), one),
                 initial.type());
  }
  set(initial, site);
}

Value Var::get(Site site) const {
  Builder::State& state = slot_.builder().state();
  return wrap(slot_.builder(), state.create<LLVM::LoadOp>(site, state.type(slot_.type()), unwrap(slot_)),
              slot_.type());
}

void Var::set(Value value, Site site) {
  require(value.type() == slot_.type(), "a variable keeps its type", site);
  slot_.builder().state().create<LLVM::StoreOp>(site, unwrap(value), unwrap(slot_));
}

}  // namespace attune::ir
