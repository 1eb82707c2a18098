#include "text/chat/TemplateTraits.h"

#include "text/chat/AnswerParser.h"

#include <algorithm>

namespace mlac {
namespace {

bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

OrderedJson said(const char *role, const char *content) { return {{"role", role}, {"content", content}}; }

class Prober {
public:
  Prober(const jinja::Template &chatTemplate, const OrderedJson &specialTokens)
      : chatTemplate(chatTemplate), variables(specialTokens) {
    variables["add_generation_prompt"] = true;
    variables["tools"] = OrderedJson::parse(R"([{"type": "function", "function": {"name": "probe", "description":
        "PURPOSE", "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "a"}}}}}])");
  }

  /// Empty where the template refuses the messages.
  std::string render(std::vector<OrderedJson> messages) {
    constexpr jinja::Limits kLimits = {.steps = 200'000, .textBytes = 2 * jinja::kMaxSourceBytes};
    variables["messages"] = std::move(messages);
    try {
      return chatTemplate.render(variables, kLimits);
    } catch (const Error &) {
      return {};
    }
  }

  /// What follows the question in some rounds of tools.
  std::string renderRound(const OrderedJson &arguments, int rounds = 1) {
    const std::string id = numberedCallId("probe", 0);
    OrderedJson call = said("assistant", ""), result = said("tool", "RESULT");
    call["tool_calls"].push_back(
        {{"id", id}, {"type", "function"}, {"function", {{"name", "probe"}, {"arguments", arguments}}}});
    result["tool_call_id"] = id;
    std::vector<OrderedJson> messages = {said("user", "QUESTION")};
    for (int round = 0; round < rounds; ++round)
      messages.insert(messages.end(), {call, result});
    const std::string text = render(std::move(messages));
    return text.substr(std::min(text.find("QUESTION"), text.size()));
  }

private:
  const jinja::Template &chatTemplate;
  OrderedJson variables;
};

const ChatFormat *formatThatReads(std::string_view round, const OrderedJson &arguments) {
  const ChatEvent wanted = {ChatEvent::Kind::Arguments, spacedJson(arguments)};
  for (const ChatFormat &format : ChatFormat::all())
    for (const ChatEvent &event : AnswerParser({.calls = &format, .holdsCalls = true}).push(round))
      if (event == wanted || (event.kind == wanted.kind && event.text == arguments.dump()))
        return &format;
  return nullptr;
}

/// Whether the second of two equal rounds reads as the first, from its calls' opener to its result.
bool repeatsRound(std::string_view rounds, const ChatFormat &format) {
  const size_t begin = rounds.find(format.opener()), end = rounds.find("RESULT", begin);
  return end == std::string_view::npos || has(rounds.substr(end), rounds.substr(begin, end - begin));
}

} // namespace

TemplateTraits TemplateTraits::of(const jinja::Template &chatTemplate, const OrderedJson &specialTokens) {
  Prober prober(chatTemplate, specialTokens);
  const OrderedJson arguments = {{"key", "VALUE"}};
  const std::string ofObject = prober.renderRound(arguments), ofText = prober.renderRound(spacedJson(arguments));

  TemplateTraits traits;
  // A template that wants text fails on an object, or prints it as Python does.
  traits.wantsArgumentsAsText = has(ofText, "VALUE") && (!has(ofObject, "VALUE") || has(ofObject, "'VALUE'"));
  const std::string &round = traits.wantsArgumentsAsText ? ofText : ofObject;
  traits.format = formatThatReads(round, arguments);
  traits.writesCalls = has(round, "VALUE");
  traits.writesResults = has(round, "RESULT");
  traits.describesTools = chatTemplate.reads("tools");
  traits.wantsTypeScript = chatTemplate.reads("tools_ts_str");

  const std::string later = prober.render({said("system", "a"), said("user", "QUESTION"), said("system", "LATER")});
  traits.keepsLaterSystemMessages = has(later, "LATER") && later.find("LATER") > later.find("QUESTION");
  // One that lists the tools, or that places system messages, could not be given a part of a chat.
  if (traits.format && !traits.describesTools && !traits.keepsLaterSystemMessages)
    traits.writesOnlyOneRound = !repeatsRound(
        prober.renderRound(traits.wantsArgumentsAsText ? OrderedJson(spacedJson(arguments)) : arguments, /*rounds=*/2),
        *traits.format);
  traits.knowsReasoning = std::ranges::any_of(chatTemplate.literals(), [](std::string_view literal) {
    return has(literal, kReasoningBegin) || has(literal, kReasoningEnd);
  });
  return traits;
}

} // namespace mlac
