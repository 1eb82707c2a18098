// Python's two ways to fill in a string.
#pragma once

#include "text/jinja/Call.h"

namespace mlac::jinja {

/// `pattern % arguments`.
Value formatWithPercent(Workspace &space, Value pattern, Value arguments);

/// The method `format`.
Value formatWithBraces(const Call &call);

} // namespace mlac::jinja
