#pragma once

#include "text/chat/ChatFormat.h"
#include "text/jinja/Template.h"

namespace mlac {

/// What a chat template makes of tools. It is found by rendering sample chats, so it holds for templates yet to come.
struct TemplateTraits {
  const ChatFormat *format = nullptr; ///< in which it writes earlier calls
  bool describesTools = false, writesCalls = false, writesResults = false;
  bool wantsArgumentsAsText = false, wantsTypeScript = false;
  bool keepsLaterSystemMessages = false; ///< in their places
  bool writesOnlyOneRound = false;       ///< of calls and results rightly: later ones lack markers
  bool knowsReasoning = false;

  /// `specialTokens` are the variables such as `eos_token`.
  static TemplateTraits of(const jinja::Template &chatTemplate, const OrderedJson &specialTokens);
};

} // namespace mlac
