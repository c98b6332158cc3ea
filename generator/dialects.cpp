#include "generator/dialects.h"

#include <llvm/IR/Module.h>
#include <mlir/Bytecode/BytecodeWriter.h>
#include <mlir/Conversion/ArithToLLVM/ArithToLLVM.h>
#include <mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h>
#include <mlir/Conversion/LLVMCommon/ConversionTarget.h>
#include <mlir/Conversion/LLVMCommon/TypeConverter.h>
#include <mlir/Conversion/MathToLLVM/MathToLLVM.h>
#include <mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h>
#include <mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h>
#include <mlir/Dialect/LLVMIR/Transforms/Passes.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/Verifier.h>
#include <mlir/Pass/PassManager.h>
#include <mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Dialect/ROCDL/ROCDLToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Export.h>

#include "core/error.h"
#include "generator/mlir_state.h"

namespace attune::ir {
namespace {

mlir::LogicalResult convert_to_llvm_dialect(mlir::ModuleOp module) {
  mlir::MLIRContext* context = module.getContext();
  const mlir::LLVMTypeConverter types(context);
  mlir::RewritePatternSet patterns(context);
  mlir::arith::populateArithToLLVMConversionPatterns(types, patterns);
  mlir::cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  mlir::populateMathToLLVMConversionPatterns(types, patterns);
  mlir::populateVectorToLLVMConversionPatterns(types, patterns);
  return mlir::applyPartialConversion(module, mlir::LLVMConversionTarget(*context), std::move(patterns));
}

mlir::LogicalResult run_pass(mlir::ModuleOp module, std::unique_ptr<mlir::Pass> pass) {
  mlir::PassManager manager(module.getContext());
  manager.enableVerifier(false);
  manager.addPass(std::move(pass));
  return manager.run(module);
}

}  // namespace

void load_dialects(mlir::MLIRContext& context, Arch arch) {
  mlir::DialectRegistry registry;
  registry.insert<mlir::arith::ArithDialect, mlir::math::MathDialect, mlir::scf::SCFDialect,
                  mlir::vector::VectorDialect>();
  mlir::registerBuiltinDialectTranslation(registry);
  mlir::registerLLVMDialectTranslation(registry);
  if (is_amd(arch)) {
    mlir::registerROCDLDialectTranslation(registry);
  } else {
    mlir::registerNVVMDialectTranslation(registry);
  }
  context.appendDialectRegistry(registry);
  context.loadAllAvailableDialects();
}

std::string print_mlir(const Builder& builder) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  builder.state().module->print(stream, mlir::OpPrintingFlags().enableDebugInfo().useLocalScope());
  return text + "\n";
}

std::string serialize_mlir(const Builder& builder) {
  std::string bytes;
  llvm::raw_string_ostream stream(bytes);
  if (mlir::failed(mlir::writeBytecodeToFile(*builder.state().module, stream))) {
    throw Error("MLIR could not serialize the kernel");
  }
  return bytes;
}

std::unique_ptr<llvm::Module> translate_to_llvm(Builder& builder, llvm::LLVMContext& context) {
  const mlir::ModuleOp module = *builder.state().module;
  std::string diagnostic;
  const mlir::ScopedDiagnosticHandler handler(&builder.state().context, [&](mlir::Diagnostic& found) {
    if (diagnostic.empty()) llvm::raw_string_ostream(diagnostic) << found.getLocation() << ": " << found;
  });
  // A PTX line table would put ptxas in debug mode; bare directives give it the same lines.
  const mlir::LLVM::DIScopeForLLVMFuncOpPassOptions lines = {
      is_amd(builder.arch()) ? mlir::LLVM::DIEmissionKind::LineTablesOnly
                             : mlir::LLVM::DIEmissionKind::DebugDirectivesOnly};
  std::unique_ptr<llvm::Module> result;
  if (mlir::succeeded(mlir::verify(module)) &&
      mlir::succeeded(run_pass(module, mlir::createSCFToControlFlowPass())) &&
      mlir::succeeded(convert_to_llvm_dialect(module)) &&
      mlir::succeeded(run_pass(module, mlir::LLVM::createDIScopeForLLVMFuncOpPass(lines)))) {
    result = mlir::translateModuleToLLVMIR(module, context, "attune");
  }
  if (!result) throw Error("MLIR rejected the kernel: " + diagnostic);
  return result;
}

}  // namespace attune::ir
