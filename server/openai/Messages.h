#pragma once

#include "server/generation/Chat.h"

namespace mlac::serve {

/// A chat completion's `messages` and `tools`, and the fields that say how to render them.
Chat readChat(const Fields &body, const ServedModel &model);

} // namespace mlac::serve
