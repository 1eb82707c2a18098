// /tokenize, /detokenize and /tokenizer_info, as vLLM has them.
#pragma once

#include "server/Fields.h"
#include "server/Replies.h"
#include "server/ServedModel.h"

namespace mlac::serve {

// These two give JSON that is written out, since a tree of values would take many times its memory.
Rope tokenize(const Fields &body, const ServedModel &model);
Rope detokenize(const Fields &body, const ServedModel &model);

/// The artifact's tokenizer_config.json, with the chat template, and with each special token as a plain string.
Reply describeTokenizer(const Artifact &artifact, const ModelText &text);

} // namespace mlac::serve
