// The settings that each quantiser writes.
#pragma once

#include "frontends/Config.h"
#include "frontends/quantisation/Schemes.h"

namespace mlac {

/// Reads `settings` by their `quant_method`, or else as those of `assumedMethod`.
Schemes readSchemes(const Config &settings, const std::string &assumedMethod);

} // namespace mlac
