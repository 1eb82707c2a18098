// What a model needs of a device: as it was compiled, on more ranks, and with each remedy.
#pragma once

#include "driver/Observer.h"
#include "runtime/artifact/Plan.h"
#include "support/Json.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlac {

/// The data of page/fit.js. `compiled` is the plan that `input` has led to. `ownBytes` adds a device of that size.
Json describeCapacity(mlir::ModuleOp input, const Plan &compiled, std::optional<int64_t> ownBytes,
                      const CompileObserver &observer);

} // namespace mlac
