// /tokenize, /detokenize and /tokenizer_info, as vLLM has them.
#pragma once

#include "server/ServedModel.h"
#include "server/openai/Fields.h"
#include "server/openai/Responses.h"

namespace mlac::serve {

Reply tokenize(const Fields &body, const ServedModel &model);
Reply detokenize(const Fields &body, const ServedModel &model);

/// The artifact's tokenizer_config.json, with the chat template, and with each special token as a plain string.
Reply describeTokenizer(const Artifact &artifact, const ModelText &text);

} // namespace mlac::serve
