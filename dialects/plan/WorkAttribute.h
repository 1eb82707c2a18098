// A kernel's `work`, which serves only `mlac-run --profile`.
#pragma once

#include "dialects/plan/Plan.h"
#include "runtime/artifact/Work.h"

namespace mlac::plan {

void setWork(KernelOp kernel, const Work &work);
/// Refuses a key that `work` does not have, a value of another form, and any other optional attribute.
mlir::LogicalResult verifyWork(KernelOp kernel);
/// What the kernel does not state is 0.
Work workOf(KernelOp kernel);

} // namespace mlac::plan
