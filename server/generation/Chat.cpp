#include "server/generation/Chat.h"

#include "server/generation/Options.h"
#include "text/chat/Dialogue.h"
#include "text/chat/Paragraphs.h"
#include "text/chat/ToolHistory.h"
#include "text/jinja/Template.h"

#include <algorithm>

namespace mlac::serve {
namespace {

/// Takes a value of `reasoning_effort` or of `thinking`, such as {"type": "disabled"}.
bool asksToThink(const OrderedJson &value) {
  static const OrderedJson refusals = {"none", "disabled", "off", "false", false, 0};
  if (value.is_object())
    return std::ranges::all_of(std::array{"type", "enabled"},
                               [&](const char *key) { return !value.contains(key) || asksToThink(value[key]); });
  return std::find(refusals.begin(), refusals.end(), value) == refusals.end();
}

} // namespace

void Chat::addMessage(std::string_view role, std::string_view content) { addMessage(chatMessage(role, content)); }

bool Chat::endsWithAnswer() const {
  return !conversation.messages.empty() && conversation.messages.back().at("role") == "assistant";
}

OrderedJson &Chat::answer() {
  if (!endsWithAnswer())
    addMessage("assistant", "");
  return conversation.messages.back();
}

void Chat::addToAnswer(const char *key, std::string_view text) {
  if (OrderedJson &message = answer(); !text.empty())
    addParagraph(message.emplace(key, "").first->get_ref<std::string &>(), text);
}

void Chat::addCall(std::string_view id, std::string_view name, OrderedJson arguments) {
  // Some formats repeat the name in each of the call's results.
  if (name.size() > kMaxToolNameBytes)
    refuseField(field, "has a call of ", excerpt(name), ", a name past the limit of ", kMaxToolNameBytes, " bytes");
  // JSON in a string has escaped the limit on a body's objects and lists.
  constexpr int64_t kMaxBrackets = 1'000'000;
  if (arguments.is_string())
    bracketsInArguments += std::ranges::count_if(arguments.get_ref<const std::string &>(),
                                                 [](char byte) { return byte == '{' || byte == '['; });
  if (bracketsInArguments > kMaxBrackets)
    refuseField(field, "has calls whose arguments open more than the limit of ", kMaxBrackets, " brackets");
  callIds.emplace(id);
  ++calls;
  answer()["tool_calls"].push_back(
      {{"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", std::move(arguments)}}}});
}

void Chat::addResult(const Fields &result, std::string_view idField, OrderedJson message) {
  const std::string_view id = result.requireText(idField);
  if (!callIds.contains(id))
    result.refuse(idField, "is ", excerpt(id), ", but no earlier tool call has this id");
  message["role"] = "tool";
  message["tool_call_id"] = id;
  addMessage(std::move(message));
}

/// Some templates' switch is `enable_thinking`, and others' is `thinking`, so a request sets both.
void Chat::readVariables(const Fields &body, const OrderedJson *effort) {
  const Fields given = body.nested("chat_template_kwargs");
  const OrderedJson *thinking = body.find("thinking");
  JsonEntries variables;
  if (effort || thinking) {
    const OrderedJson *wish = nullptr;
    for (const OrderedJson *each :
         {given.find("enable_thinking"), given.find("thinking"), thinking, given.find("reasoning_effort"), effort})
      wish = wish ? wish : each;
    const bool thinks = asksToThink(*wish);
    variables.emplace_back("enable_thinking", thinks);
    // To a template every object is true, and so is the word "disabled".
    const bool isLevel = thinks && wish == thinking && !thinking->is_object() && *thinking != "enabled";
    variables.emplace_back("thinking", isLevel ? *thinking : OrderedJson(thinks));
  }
  if (effort)
    variables.emplace_back("reasoning_effort", *effort);
  appendEntries(variables, given.json());
  conversation.variables = objectOf(std::move(variables));
}

TracedText Chat::render() {
  if (conversation.messages.empty())
    refuseField(field, "must hold at least one message");
  conversation.tools = tools.descriptions();
  if (output && output->spec.kind == GrammarSpec::Kind::JsonSchema)
    conversation.variables["response_format"] = output->schema;
  else if (output && output->spec.kind == GrammarSpec::Kind::JsonObject)
    conversation.variables["response_format"] = {{"type", "json_object"}};
  return encodeField(field, [&] {
    std::ignore = model.text.tokenizer(); // first, since a missing tokenizer is the greater fault
    fitToolsToTemplate(conversation, model.text);
    try {
      return traceRounds(conversation, model.text);
    } catch (const jinja::Rejection &) {
      // Only now, so that a chat which the template takes has the ids that transformers gives it.
      const auto isSystem = [](const OrderedJson &message) { return message.at("role") == "system"; };
      if (std::none_of(conversation.messages.begin() + 1, conversation.messages.end(), isSystem))
        throw;
      settleSystemMessages(conversation, model.text);
      return traceRounds(conversation, model.text);
    }
  });
}

std::vector<int> Chat::encode(const TracedText &prompt, const EncodingCache::Scope &known) const {
  std::vector<int> tokens = encodeField(field, [&] { return model.text.encodeTraced(prompt, known); });
  return addsPromptStart ? model.text.withPromptStart(std::move(tokens)) : tokens;
}

void Chat::complete(GenerationRequest &request) {
  request.grammar = tools.grammar(model.text.chatFormat(), output);
  const TracedText prompt = render();
  refuseFarPastContext(prompt.text, field, model);
  request.prompts = {{encode(prompt, {model.encodings, request.cacheSalt}), std::nullopt}};
  checkPromptLength(std::ssize(request.prompts.front().tokens), 1, field, model);

  AnswerSyntax &syntax = request.syntax;
  syntax.reasoning = model.text.reasoningAfter(prompt);
  if (request.grammar && syntax.reasoning == Reasoning::Open) {
    request.grammar->spec.reasoningEnd = kReasoningEnd;
    if (request.grammar->looser)
      request.grammar->looser->reasoningEnd = kReasoningEnd;
    syntax.callsEndReasoning = false; // such a call would escape the grammar
  } else if (output) {
    syntax.reasoning = Reasoning::None; // all that the grammar allows is the answer
  }
  if (!tools.mayCall())
    return;
  syntax.calls = &model.text.chatFormat();
  syntax.types = request.grammar ? request.grammar->types : tools.types(*syntax.calls, {});
  syntax.endsAfterCall = !tools.mayCallSeveral();
  syntax.holdsCalls = !request.streams;
  request.earlierCalls = calls;
}

std::string joinParts(const Fields &holder, std::string_view name, std::string (*textOf)(const Fields &part)) {
  if (const OrderedJson *content = holder.find(name); content && content->is_string())
    return *content;
  std::string joined;
  holder.forEach(name, [&](const Fields &part) {
    if (const std::string text = textOf(part); !text.empty())
      addParagraph(joined, text);
  });
  return joined;
}

void refusePart(const Fields &part) {
  part.refuse("type", "is ", excerpt(part.require("type")), ", which is not supported here: the model reads only text");
}

} // namespace mlac::serve
