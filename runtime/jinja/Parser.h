#pragma once

#include "runtime/jinja/Syntax.h"

namespace mlac::jinja {

/// Throws a SyntaxError.
Statement parse(std::string_view source);

} // namespace mlac::jinja
