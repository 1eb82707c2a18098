#pragma once

#include "codegen/cuda/Nvrtc.h"

namespace mlac::cuda {

/// The kernel templates that were built into the compiler. Those in `folder`, unless it is empty, take their place.
Headers loadTemplates(const Path &folder);
/// Those of `all` that `source` includes, however indirectly.
Headers includedBy(std::string_view source, const Headers &all);

} // namespace mlac::cuda
