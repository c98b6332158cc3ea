// The MLIR dialects that kernels are written in, and the way from them to LLVM IR.
#pragma once

#include <memory>
#include <string>

#include "generator/builder.h"

namespace llvm {
class LLVMContext;
class Module;
}  // namespace llvm
namespace mlir {
class MLIRContext;
}

namespace attune::ir {

void load_dialects(mlir::MLIRContext& context, Arch arch);

std::string print_mlir(const Builder& builder);
// Everything about the module, its line numbers included, in few bytes.
std::string serialize_mlir(const Builder& builder);

// Lowers the builder's module in place, after which nothing can be added to it.
std::unique_ptr<llvm::Module> translate_to_llvm(Builder& builder, llvm::LLVMContext& context);

}  // namespace attune::ir
