#pragma once

#include "server/generation/OutputFormat.h"

namespace mlac::serve {

/// OpenAI's `response_format`, vLLM's `structured_outputs`, or one of its older `guided_` fields. Refuses several.
std::optional<OutputFormat> readStructuredOutput(const Fields &body);

} // namespace mlac::serve
