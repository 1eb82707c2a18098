#pragma once

#include "mlir/IR/Diagnostics.h"

namespace mlac {

/// Lets only errors through while it exists, for a trial run of some passes.
struct WithoutWarnings : mlir::ScopedDiagnosticHandler {
  explicit WithoutWarnings(mlir::MLIRContext &context)
      : ScopedDiagnosticHandler(&context, [](mlir::Diagnostic &diagnostic) {
          return mlir::success(diagnostic.getSeverity() != mlir::DiagnosticSeverity::Error);
        }) {}
};

} // namespace mlac
