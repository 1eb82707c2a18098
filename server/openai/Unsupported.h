#pragma once

#include "server/Fields.h"

namespace mlac::serve {

/// Refuses a field by which another server would change its answer, unless its value there changes nothing.
void refuseUnsupported(const Fields &body);

} // namespace mlac::serve
