#include "codegen/cpu/CpuBackend.h"

#include "codegen/cpu/KernelBuilder.h"
#include "codegen/cpu/NativeCode.h"
#include "runtime/devices/cpu/CpuFeatures.h"
#include "support/Error.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVMPass.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/IR/Module.h"

using namespace mlir;

namespace mlac {
namespace {

using namespace cpu;

std::vector<std::string> featuresOf(StringRef arch) {
  if (arch == "native")
    return hostCpuFeatures();
  if (arch == "generic")
    return {};
  if (hostMachine() != "x86_64")
    fail("--arch ", arch.str(), " is for x86_64, and this machine is ", hostMachine());
  std::vector<std::string> features = {"avx2", "fma", "f16c"};
  if (arch != "avx2")
    features.insert(features.end(), {"avx512f", "avx512bw", "avx512dq", "avx512vl"});
  if (arch == "avx512vnni" || arch == "amx")
    features.emplace_back("avx512vnni");
  if (arch == "amx")
    features.insert(features.end(), kAmxFeatures.begin(), kAmxFeatures.end());
  return features;
}

Processor processorWith(const std::vector<std::string> &features) {
  using enum Processor::ByteProducts;
  const auto has = [&](const char *feature) { return llvm::is_contained(features, feature); };
  return {has("avx512bw") ? (has("avx512vnni") ? Vnni : Avx512) : (has("avx2") ? Avx2 : Portable),
          has("f16c") || hostMachine() == "aarch64", has("amx-tile")};
}

template <class Printable> std::string printed(const Printable &printable) {
  std::string text;
  llvm::raw_string_ostream(text) << printable;
  return text;
}

class CpuBackend final : public Backend {
public:
  explicit CpuBackend(StringRef arch) : features(featuresOf(arch)), compiler(features) {}

  GeneratedCode generate(ExportedPlan &exported, Manifest &manifest, const DumpSink &dump, const Progress &) override {
    MLIRContext &context = *exported.entryPoints.front().parts.front().kernel.getContext();
    context.loadDialect<arith::ArithDialect, LLVM::LLVMDialect, scf::SCFDialect, vector::VectorDialect>();
    registerBuiltinDialectTranslation(context);
    registerLLVMDialectTranslation(context);

    const OwningOpRef<ModuleOp> kernels = ModuleOp::create(UnknownLoc::get(&context));
    for (const EntryPoint &entry : exported.entryPoints)
      emitFunction(*kernels, entry);
    runPasses(*kernels, {createCanonicalizerPass, createCSEPass});
    if (dump)
      dump("kernels.vector.txt", printed(*kernels.get()));
    runPasses(*kernels,
              {createSCFToControlFlowPass, createConvertVectorToLLVMPass, createArithToLLVMConversionPass,
               createConvertControlFlowToLLVMPass, createUBToLLVMConversionPass, createReconcileUnrealizedCastsPass});

    llvm::LLVMContext llvmContext;
    const std::unique_ptr<llvm::Module> module = translateModuleToLLVMIR(*kernels, llvmContext, "kernels");
    if (!module)
      fail("the CPU kernels do not translate to LLVM IR");
    compiler.optimise(*module);
    if (dump) {
      dump("kernels.ll", printed(*module));
      dump("kernels.s", compiler.assembly(*module));
    }
    Image image = compiler.link(*module);
    for (mlac::Kernel &kernel : exported.plan.kernels)
      kernel.entry = image.functions.at(kernel.name);
    manifest.machine = hostMachine();
    manifest.cpuFeatures = features;
    return {{{cpuImageFile(), std::move(image.bytes)}}, {}};
  }

private:
  static void runPasses(ModuleOp module, std::initializer_list<std::unique_ptr<Pass> (*)()> passes) {
    PassManager manager(module.getContext());
    for (const auto create : passes)
      manager.addPass(create());
    if (failed(manager.run(module)))
      fail("the CPU kernels do not lower to LLVM");
  }

  void emitFunction(ModuleOp module, const EntryPoint &entry) const {
    if (entry.parts.size() != 1)
      fail("the cpu target has no plan.together, which ", entry.name, " needs");
    OpBuilder builder = OpBuilder::atBlockEnd(module.getBody());
    MLIRContext *context = builder.getContext();
    const auto type = LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(context),
                                                  {LLVM::LLVMPointerType::get(context), builder.getI64Type()});
    Block *body = LLVM::LLVMFuncOp::create(builder, module.getLoc(), entry.name, type).addEntryBlock(builder);
    builder.setInsertionPointToEnd(body);
    LLVM::ReturnOp::create(builder, module.getLoc(), ValueRange());
    std::visit(
        [&]<class Spec>(const Spec &spec) {
          const auto start = [&] {
            return cpu::Kernel<Spec>(spec, *body, entry.parts.front(), processorWith(features));
          };
          if constexpr (requires(cpu::Kernel<Spec> &kernel) { emit(kernel); }) {
            cpu::Kernel<Spec> kernel = start();
            emit(kernel);
          } else {
            start().reject("has a template that only the cuda target has");
          }
        },
        plan::specOf(entry.parts.front().kernel));
  }

  std::vector<std::string> features;
  NativeCompiler compiler;
};

} // namespace

std::unique_ptr<Backend> createCpuBackend(StringRef arch) { return std::make_unique<CpuBackend>(arch); }

} // namespace mlac
