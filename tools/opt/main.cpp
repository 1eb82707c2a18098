// mlac-opt: MLIR's usual driver, with mlac's dialects and passes.
#include "passes/Passes.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  registry.insert<mlac::model::ModelDialect, mlac::plan::PlanDialect>();
  mlac::registerPasses();
  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "Runs mlac's passes on its IR.\n", registry));
}
