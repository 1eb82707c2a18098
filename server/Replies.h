#pragma once

#include "server/ApiError.h"

#include <nlohmann/json.hpp>

namespace mlac::serve {

/// Keeps its keys in the order that OpenAI's reference shows them.
using Reply = nlohmann::ordered_json;

/// Always UTF-8, also where an error quotes a request that was not.
std::string serialise(const Reply &reply);

std::string randomId(std::string_view prefix);

HttpResponse jsonResponse(const Reply &reply);
/// For JSON that has been written out.
HttpResponse writtenResponse(Rope json);

/// The start of a stream of server-sent events.
HttpResponse eventStream();

/// In OpenAI's format.
Reply describeError(const ApiError &error);
HttpResponse errorResponse(const ApiError &error, const Reply &description);

/// The exception that is being handled, as the client should see it.
ApiError currentApiError();

} // namespace mlac::serve
