#pragma once

#include "runtime/artifact/Artifact.h"
#include "text/chat/ModelText.h"

namespace mlac::serve {

/// What the routes know of the model. It never changes.
struct ServedModel {
  std::string name;
  bool answersToAnyName = true;
  const Artifact &artifact;
  const ModelText &text;
  int vocabulary = 0;
  int context = 0;          ///< the most tokens in a prompt and its answer together
  std::string contextLimit; ///< what sets `context`, for messages
  /// Of earlier chats. Its speed shows what others have sent, so it has the prefix cache's salts, and is null without
  /// that.
  EncodingCache *encodings = nullptr;

  /// Those that the model can give.
  std::vector<int> endTokens() const {
    std::vector<int> tokens = text.endTokens();
    std::erase_if(tokens, [&](int token) { return token >= vocabulary; });
    return tokens;
  }
};

} // namespace mlac::serve
