// A kernel's `work`, which serves only `mlac-run --profile`.
#pragma once

#include "dialects/plan/Plan.h"
#include "runtime/artifact/Work.h"

namespace mlac::plan {

void setWork(KernelOp kernel, const Work &work);
/// What the kernel does not state, or states in another form, is 0.
Work workOf(KernelOp kernel);

} // namespace mlac::plan
