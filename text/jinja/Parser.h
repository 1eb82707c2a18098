#pragma once

#include "text/jinja/Syntax.h"

namespace mlac::jinja {

/// Throws a SyntaxError.
Statement parse(std::string_view source);

} // namespace mlac::jinja
