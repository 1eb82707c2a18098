// mlac-opt: MLIR's usual driver, with mlac's dialects and passes.
#include "passes/Passes.h"
#include "runtime/artifact/OutputGuard.h"
#include "support/Error.h"

#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/MemoryBuffer.h"

namespace {

/// MLIR's own driver would empty the file first, and delete it after a failure.
mlir::LogicalResult runIntoFile(const std::string &input, const std::string &output, mlir::DialectRegistry &registry,
                                const mlir::MlirOptMainConfig &config) {
  mlac::OutputGuard guard;
  guard.protect(input == "-" ? "/dev/stdin" : input, "the input");
  guard.check("-o", output);
  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> buffer = mlir::openInputFile(input, &error);
  if (!buffer)
    mlac::fail(error);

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
  const auto [input, output] =
      mlir::registerAndParseCLIOptions(argc, argv, "Runs mlac's passes on its IR.\n", registry);
  const auto config = mlir::MlirOptMainConfig::createFromCLOptions();
  if (output == "-" || config.shouldShowDialects() || config.shouldListPasses())
    return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, input, "-", registry));
  try {
    return mlir::asMainReturnCode(runIntoFile(input, output, registry, config));
  } catch (const std::exception &error) {
    llvm::errs() << "mlac-opt: error: " << error.what() << '\n';
    return 1;
  }
}
