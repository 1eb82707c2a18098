// The tokens by which a chat template gives a prompt its structure, and that a message must not be able to imitate.
#pragma once

#include "text/jinja/Template.h"
#include "text/tokenizer/OrderedJson.h"
#include "text/tokenizer/Tokenizer.h"

namespace mlac::jinja {

/// Who wrote the strings of a template's `variables`: those of its messages, tools, documents and response format, keys
/// included.
std::vector<Source> sourcesIn(const OrderedJson &variables);

/// Flags each added token in `text`, but for those of white space.
void flagAddedTokens(std::vector<bool> &markers, const Tokenizer &tokenizer, std::string_view text);
/// Flags each added token that the template names, or that it puts together for some role. `specialTokens` are the
/// variables such as `eos_token`.
void flagMarkers(std::vector<bool> &markers, const Tokenizer &tokenizer, const Template &chatTemplate,
                 const OrderedJson &specialTokens);
/// The added tokens that the template wrote in this chat, but for those of white space.
std::vector<int> markersIn(const TracedText &chat, const Tokenizer &tokenizer);

} // namespace mlac::jinja
