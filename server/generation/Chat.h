#pragma once

#include "server/ServedModel.h"
#include "server/generation/Toolbox.h"

namespace mlac::serve {

/// A conversation as an adapter reads it from its wire format, and its way from there to a prompt.
class Chat {
public:
  /// `field` is the one that holds the messages.
  Chat(const ServedModel &model, std::string field) : model(model), field(std::move(field)) {}

  /// It has a `role`, and a string as its `content`.
  void addMessage(OrderedJson message) { conversation.messages.push_back(std::move(message)); }
  void addMessage(std::string_view role, std::string_view content);
  /// Adds to this text of the assistant's message, which is the last one or else a new one.
  void addToAnswer(const char *key, std::string_view text);
  /// To that message too. `arguments` are an object, or its text.
  void addCall(std::string_view id, std::string_view name, OrderedJson arguments);
  /// Refuses a result whose field `idField` names no earlier call. `message` has at least its `content`.
  void addResult(const Fields &result, std::string_view idField, OrderedJson message);

  /// Sets the template's variables by `thinking`, by `chat_template_kwargs`, and by the API's field for the effort.
  void readVariables(const Fields &body, const OrderedJson *effort);
  bool endsWithAnswer() const;

  // Either of these uses the chat up.
  /// The prompt's tokens, however many.
  std::vector<int> encode() { return encode(render(), {}); }
  /// Gives the request its prompt, its syntax and its grammar. Refuses a prompt past the context.
  void complete(GenerationRequest &request);

  Conversation conversation;
  Toolbox tools;
  std::optional<OutputFormat> output;
  bool addsPromptStart = false;

private:
  OrderedJson &answer();
  TracedText render();
  std::vector<int> encode(const TracedText &prompt, const EncodingCache::Scope &known) const;

  const ServedModel &model;
  const std::string field;
  std::set<std::string, std::less<>> callIds;
  int64_t calls = 0, bracketsInArguments = 0;
};

/// The field's string, or the texts of its parts with a blank line between them. `textOf` reads a part or refuses it.
std::string joinParts(const Fields &holder, std::string_view name, std::string (*textOf)(const Fields &part));
[[noreturn]] void refusePart(const Fields &part);

} // namespace mlac::serve
