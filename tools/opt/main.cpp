// mlac-opt: MLIR's usual driver, with mlac's dialects and passes.
#include "driver/dumps/Listing.h"
#include "passes/Passes.h"
#include "runtime/artifact/OutputGuard.h"
#include "support/Error.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"

namespace {

/// Runs last, so that a model with layers prints as mlac-compile prints it. A fragment's values keep their numbers.
struct NameValues : mlir::PassWrapper<NameValues, mlir::OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(NameValues)

  void runOnOperation() override {
    markAllAnalysesPreserved();
    auto module = llvm::dyn_cast<mlir::ModuleOp>(getOperation());
    if (!module || !module->hasAttr(mlac::model::kMaxContextName))
      return;
    const mlac::Layers layers(module);
    if (llvm::any_of(module.getOps(), [&](mlir::Operation &op) { return !layers.of(&op).empty(); }))
      mlac::nameValues(module, layers);
  }
};

mlir::MlirOptMainConfig withNamedValues(const mlir::MlirOptMainConfig &given) {
  return mlir::MlirOptMainConfig(given).setPassPipelineSetupFn([given](mlir::PassManager &manager) {
    const mlir::LogicalResult result = given.setupPassPipeline(manager);
    manager.addPass(std::make_unique<NameValues>());
    return result;
  });
}

/// MLIR's own driver would empty the file first, and delete it after a failure.
mlir::LogicalResult run(const std::string &input, const std::string &output, mlir::DialectRegistry &registry,
                        const mlir::MlirOptMainConfig &config) {
  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> buffer = mlir::openInputFile(input, &error);
  if (!buffer)
    mlac::fail(error);
  if (output == "-")
    return mlir::MlirOptMain(llvm::outs(), std::move(buffer), registry, config);

  mlac::OutputGuard guard;
  guard.protect(input == "-" ? "/dev/stdin" : input, "the input");
  guard.check("-o", output);
  mlac::OutputFile file(output);
  std::string result;
  llvm::raw_string_ostream stream(result);
  if (mlir::failed(mlir::MlirOptMain(stream, std::move(buffer), registry, config)))
    return mlir::failure();
  file.append(result);
  file.commit();
  return mlir::success();
}

} // namespace

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  registry.insert<mlac::model::ModelDialect, mlac::plan::PlanDialect>();
  mlac::registerPasses();
  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  mlir::registerPrintOpStatsPass();
  mlir::registerViewOpGraphPass();
  // MLIR's driver takes its way of printing only from flags.
  std::string showNames = "--mlir-use-nameloc-as-prefix";
  std::vector<char *> words(argv, argv + argc);
  words.insert(words.begin() + 1, showNames.data());
  const auto [input, output] =
      mlir::registerAndParseCLIOptions(argc + 1, words.data(), "Runs mlac's passes on its IR.\n", registry);
  const auto config = mlir::MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, input, "-", registry));
  const llvm::InitLLVM crashReports(argc, argv);
  try {
    return mlir::asMainReturnCode(run(input, output, registry, withNamedValues(config)));
  } catch (const std::exception &error) {
    llvm::errs() << "mlac-opt: error: " << error.what() << '\n';
    return 1;
  }
}
