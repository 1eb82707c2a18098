#pragma once

#include "server/Metrics.h"
#include "server/http/Exchange.h"
#include "server/openai/CompletionRequest.h"

namespace mlac::serve {

/// Runs a request to its end, and answers it whole or as a stream of server-sent events. The work is cancelled when
/// the client leaves. It throws only while nothing has been sent; a stream reports a failure in an event.
void complete(const CompletionRequest &request, Clock::time_point arrival, const ServedModel &model,
              Scheduler &scheduler, Metrics &metrics, Exchange &exchange);

} // namespace mlac::serve
