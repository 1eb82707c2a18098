#pragma once

#include "support/Error.h"

#include <gmock/gmock.h>

namespace mlac {

/// Matches a function that throws an Error with `cause` in its message.
inline auto refuses(const std::string &cause) { return testing::ThrowsMessage<Error>(testing::HasSubstr(cause)); }

} // namespace mlac
