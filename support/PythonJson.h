#pragma once

#include "support/Json.h"

namespace mlac {

/// As `parseJsonObject`, for a checkpoint's settings. Python writes `Infinity`, `-Infinity` and `NaN` into them, so a
/// number in the result may not be finite.
Json parsePythonJsonObject(std::string_view text, const std::string &origin);

} // namespace mlac
