#pragma once

#include "codegen/ArtifactWriter.h"
#include "driver/Arguments.h"
#include "runtime/artifact/Plan.h"
#include "text/chat/TextSettings.h"

namespace mlac {

/// A checkpoint's tokenizer, chat template and generation settings, on their way into the artifact.
class CheckpointText {
public:
  /// Refuses a damaged file. MODEL must be a path by now, not a name on the hub.
  explicit CheckpointText(const CompileArguments &arguments);

  /// What will not work in the artifact, although the checkpoint has it.
  const std::vector<std::string> &warnings() const { return problems; }
  /// Refuses a tokenizer that would give plain text, or any chat, an id that the model does not have.
  void requireWithin(int64_t vocabulary) const;
  /// The same, and then a warning if there are spare tokens past the vocabulary, such as one for padding.
  std::optional<std::string> mismatchWith(const Plan &plan) const;
  /// Adds the files and the model's name to the artifact, and their end tokens to the plan.
  void addTo(ArtifactWriter &writer, Plan &plan) const;

private:
  std::string tokenizerOrigin() const;

  TextFiles files;
  std::vector<int> endTokens;
  int tokenizerSize = 0;
  int lastNeededToken = -1;
  std::string lastNeededSpelling;
  std::vector<std::string> problems;
};

} // namespace mlac
