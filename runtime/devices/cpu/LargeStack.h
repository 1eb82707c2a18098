#pragma once

#include <functional>

namespace mlac {

/// A CPU kernel keeps up to about a mebibyte on the stack. This calls `work` directly on a thread that has twice that,
/// and on a smaller one lends it a stack. `work` must not throw.
void withLargeStack(const std::function<void()> &work);

} // namespace mlac
