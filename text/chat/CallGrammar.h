// The constraints that `tool_choice` and strict tools ask for, as XGrammar's structural tags.
#pragma once

#include "text/chat/ChatFormat.h"

namespace mlac {

struct CallRules {
  struct Tool {
    std::string name;
    OrderedJson parameters; ///< a schema, or null for any arguments
  };

  std::vector<Tool> tools; ///< at least one
  bool mustCall = false, allowsSeveral = true;
  OrderedJson answerSchema = {}; ///< of an answer without calls, which is any text where this is null
};

std::string structuralTag(const ChatFormat &format, const CallRules &rules);

} // namespace mlac
