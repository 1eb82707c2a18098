#pragma once

#include "support/Json.h"

namespace mlac {

/// Rewrites a plan of an older format version as today's compiler would write it.
void upgradePlan(Json &plan, int version);

} // namespace mlac
