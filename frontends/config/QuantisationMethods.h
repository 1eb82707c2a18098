// The settings that each quantiser writes.
#pragma once

#include "frontends/config/Config.h"
#include "frontends/config/QuantisationSchemes.h"

namespace mlac {

/// Reads `settings` by their `quant_method`, or else as those of `assumedMethod`.
Schemes readSchemes(const Config &settings, const std::string &assumedMethod);

/// DeepSeek-V4 gives the format of its routed experts outside its FP8 settings.
void readExpertType(const Config &config, Schemes &schemes);

} // namespace mlac
