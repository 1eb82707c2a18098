// Anthropic's Messages API.
#pragma once

#include "server/Fields.h"
#include "server/generation/AnswerWriter.h"

namespace mlac::serve {

GenerationRequest readMessagesRequest(const Fields &body, const ServedModel &model);
Rope countTokens(const Fields &body, const ServedModel &model);

std::unique_ptr<AnswerWriter> makeMessagesWriter(const GenerationRequest &request, const ServedModel &model);
Reply describeAnthropicError(const ApiError &error);

} // namespace mlac::serve
