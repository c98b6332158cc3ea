// The MLIR side of a Builder. Only the generator's own source files include this.
#pragma once

#include <mlir/IR/Builders.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/MLIRContext.h>
#include <mlir/IR/OwningOpRef.h>

#include "generator/builder.h"

namespace attune::ir {

struct Builder::State {
  // A thread pool would not survive the fork that compiles a module.
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  mlir::OpBuilder ops{&context};
  mlir::OwningOpRef<mlir::ModuleOp> module;

  // Of the kernel that is being built.
  mlir::Block* entry_block = nullptr;
  mlir::Value argument_base;
  mlir::Value shared_base;
  mlir::Value private_base;

  mlir::Location location(Site site);
  mlir::Type type(Type type);

  template <class Op, class... Arguments>
  Op create(Site site, Arguments&&... arguments) {
    return Op::create(ops, location(site), std::forward<Arguments>(arguments)...);
  }
};

inline mlir::Value unwrap(Value value) { return mlir::Value::getFromOpaquePointer(value.handle()); }

inline Value wrap(Builder& builder, mlir::Value value, Type type) {
  return {builder, value.getAsOpaquePointer(), type};
}

}  // namespace attune::ir
