#pragma once

#include "server/Fields.h"
#include "server/ServedModel.h"
#include "server/generation/Request.h"

namespace mlac::serve {

/// A request to /v1/completions or /v1/chat/completions.
struct CompletionRequest : GenerationRequest {
  bool chats = false;
  bool returnsTokenIds = false, namesTokensById = false;
  bool streamsFinalUsage = false, streamsRunningUsage = false;
};

CompletionRequest readCompletionRequest(const Fields &body, const ServedModel &model);
CompletionRequest readChatRequest(const Fields &body, const ServedModel &model);

} // namespace mlac::serve
