#pragma once

#include "support/Json.h"

#include <stop_token>

namespace mlac {

/// `parseJsonObject` for what a program wrote, which has no comments and no NUL. It fails soon after a `stop`, and
/// limits the number of objects and lists.
Json parseStrictJsonObject(std::string_view text, const std::string &origin, const std::stop_token &stop);

} // namespace mlac
