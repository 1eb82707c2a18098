// mlac-opt: MLIR's usual driver, with mlac's dialects and passes.
#include "passes/Passes.h"
#include "runtime/artifact/OutputGuard.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  registry.insert<mlac::model::ModelDialect, mlac::plan::PlanDialect>();
  mlac::registerPasses();
  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  const auto [input, output] =
      mlir::registerAndParseCLIOptions(argc, argv, "Runs mlac's passes on its IR.\n", registry);
  try {
    mlac::OutputGuard guard;
    guard.protect(input == "-" ? "/dev/stdin" : input, "the input");
    guard.check("-o", output == "-" ? "" : output);
  } catch (const std::exception &error) {
    llvm::errs() << "mlac-opt: error: " << error.what() << '\n';
    return 1;
  }
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, input, output, registry));
}
