// Clients send tools, calls and results in one form, and each family's template wants its own.
#pragma once

#include "text/chat/ModelText.h"

namespace mlac {

/// Rewrites a conversation in OpenAI's form for the model's template. Each message has a `role` and a string as its
/// `content`. A call has an `id`, and a `function` with a `name` and `arguments`, as an object or as text. A result
/// has the `tool_call_id` of an earlier call.
void fitToolsToTemplate(Conversation &conversation, const ModelText &model);

/// `traceChat` for a fitted conversation. A template that writes only its first round of calls rightly, as DeepSeek
/// V3's does, renders each round as a first one, and the texts are joined.
TracedText traceRounds(const Conversation &conversation, const ModelText &model);

/// Keeps what precedes a system message as it was without it, so that an agent's turns share their prefix. Those at the
/// start become one. A later one joins the message before it, where the template would move it or refuse it.
void settleSystemMessages(Conversation &conversation, const ModelText &model);

} // namespace mlac
