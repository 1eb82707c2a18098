// The chat page at /. It is a client of the OpenAI API like any other, and the same for every model.
#pragma once

#include "server/http/Message.h"

#include <optional>

namespace mlac::serve {

/// The page or one of its files, if that is what `request` asks for. They hold no secret, and so need no API key.
std::optional<HttpResponse> findPageFile(const HttpRequest &request);

} // namespace mlac::serve
