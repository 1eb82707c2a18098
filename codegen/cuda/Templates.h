#pragma once

#include "codegen/cuda/Nvrtc.h"

namespace mlac::cuda {

/// The kernel templates that were built into the compiler. Those in `folder`, unless it is empty, take their place.
Headers loadTemplates(const Path &folder);

} // namespace mlac::cuda
