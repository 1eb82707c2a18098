#pragma once

#include "support/Json.h"

#include <stop_token>

namespace mlac {

/// Each takes hundreds of bytes on its way to a chat template, and as few as two in the text.
constexpr int64_t kMaxJsonContainers = 100'000;

/// `parseJsonObject` for what a program wrote, which has no comments and no NUL. It fails soon after a `stop`, and
/// limits the number of objects and lists.
Json parseStrictJsonObject(std::string_view text, const std::string &origin, const std::stop_token &stop);

} // namespace mlac
