// A model's text side: its tokenizer, chat template, end tokens and sampling defaults. See docs/reference/text.md.
#pragma once

#include "support/SamplingSettings.h"
#include "text/chat/Reasoning.h"
#include "text/tokenizer/Tokenizer.h"
#include "text/tokenizer/TracedText.h"

#include <nlohmann/json.hpp>

#include <memory>

namespace mlac {

struct ChatFormat;
struct TemplateTraits;
struct TextFiles;
struct TextSettings;

/// What a chat template is rendered with. The JSON keeps its keys in order, since templates print it.
struct Conversation {
  nlohmann::ordered_json messages = nlohmann::ordered_json::array();   ///< of {"role": ..., "content": ...}
  nlohmann::ordered_json tools;                                        ///< null, or a list of function descriptions
  nlohmann::ordered_json variables = nlohmann::ordered_json::object(); ///< any further ones, such as "thinking"
  bool addGenerationPrompt = true;                                     ///< end with the start of an answer
  bool continueFinalMessage = false; ///< end inside the last message. It overrides `addGenerationPrompt`
  bool parseMarkers = false;         ///< let every message spell special tokens and the template's markers
  TracedText toolGuide = {};         ///< goes at the end of the system message, for a template that ignores `tools`
};

/// What a user chooses in place of the checkpoint's own. An empty string chooses nothing.
struct ChatOverrides {
  std::string format;       ///< the name of a ChatFormat
  std::string templateFile; ///< a path
};

/// Nothing changes after construction, so several threads may use one at once.
class ModelText {
public:
  /// Succeeds also where the files have no tokenizer or template, or one that is not supported. The functions that
  /// need it then throw an Error that says why. `endTokens` are those that are known beside the files.
  explicit ModelText(const TextFiles &files, std::string name = {}, const std::vector<int> &endTokens = {});
  /// Refuses an unknown format, and a template that cannot be read or used.
  ModelText(const ModelText &original, const ChatOverrides &overrides);
  ModelText(const ModelText &) = delete;
  ModelText &operator=(const ModelText &) = delete;
  ~ModelText();

  /// The checkpoint's: `owner/name`, or its folder's name.
  const std::string &name() const;

  /// The special tokens and the templates' sources, as the files have them.
  const TextSettings &settings() const;
  /// Why a tokenizer or a template that the model has cannot be used.
  std::vector<std::string> obstacles() const;

  bool hasTokenizer() const;
  const Tokenizer &tokenizer() const;
  /// What a raw prompt starts with: for most models a BOS, or nothing.
  std::span<const int> promptStart() const;
  /// `text` as a raw prompt: after one BOS where the model wants one, also if `text` spells it out.
  std::vector<int> encodePrompt(std::string_view text) const;
  /// The same for a text's tokens.
  std::vector<int> withPromptStart(std::vector<int> tokens) const;

  bool hasChatTemplate() const;
  std::string renderChat(const Conversation &conversation) const;
  /// The rendered text's tokens. The template alone decides on a BOS, and only it and the assistant can write a
  /// special token or a marker. Encoding the result of `renderChat` gives no such protection.
  std::vector<int> encodeChat(const Conversation &conversation) const;
  /// The two halves of `encodeChat`, for a caller that looks at the text between them.
  TracedText traceChat(const Conversation &conversation) const;
  /// `known` changes no token. Its cache serves this model's text alone.
  std::vector<int> encodeTraced(const TracedText &chat, EncodingCache::Scope known = {}) const;

  /// The one that was chosen, or in which the template writes calls. Failing those, it is Hermes's.
  const ChatFormat &chatFormat() const;
  bool knowsChatFormat() const;
  /// Of the template for chats with tools.
  const TemplateTraits &templateTraits() const;
  /// How the answer to this prompt starts.
  Reasoning reasoningAfter(const TracedText &prompt) const;
  /// The special tokens that mark reasoning and calls, which an AnswerParser must get to see.
  const std::vector<int> &answerMarkers() const;

  bool canFillInTheMiddle() const;
  /// The prompt whose continuation belongs between `prefix` and `suffix`.
  std::vector<int> encodeFillInTheMiddle(std::string_view prefix, std::string_view suffix) const;

  /// Those of config.json, generation_config.json and the tokenizer.
  const std::vector<int> &endTokens() const;
  bool isEndToken(int token) const;
  /// From generation_config.json. They are greedy unless it sets `do_sample`.
  const SamplingSettings &samplingDefaults() const;

private:
  struct Parts;
  std::unique_ptr<const Parts> parts;
};

} // namespace mlac
