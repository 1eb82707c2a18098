#pragma once

#include "server/generation/AnswerWriter.h"
#include "server/openai/CompletionRequest.h"

namespace mlac::serve {

/// Writes a completion or a chat completion as OpenAI does, with vLLM's additions.
std::unique_ptr<AnswerWriter> makeCompletionWriter(const CompletionRequest &request, const ServedModel &model);

} // namespace mlac::serve
