#include "text/chat/ToolHistory.h"

#include "text/chat/BuiltInTemplates.h"
#include "text/chat/Dialogue.h"
#include "text/chat/Paragraphs.h"
#include "text/chat/TemplateTraits.h"
#include "text/chat/TypeScriptTools.h"
#include "text/jinja/Markers.h"
#include "text/tokenizer/OrderedJson.h"

#include <map>

namespace mlac {
namespace {

std::string &contentOf(OrderedJson &message) { return message["content"].get_ref<std::string &>(); }
bool isResult(const OrderedJson &message) { return message.at("role") == "tool"; }

/// A call that the model malformed comes back too, and must not end the conversation.
OrderedJson argumentsAsObject(OrderedJson arguments) {
  if (!arguments.is_string())
    return arguments;
  const auto &text = arguments.get_ref<const std::string &>();
  try {
    return parseStrictOrderedObject(text, "", {});
  } catch (const Error &) {
    return text.empty() ? OrderedJson::object() : OrderedJson({{"arguments", text}});
  }
}

/// Most templates print no ids, so only its place tells which call a result answers.
void matchResultsToCalls(OrderedJson::array_t &messages, const ChatFormat &format) {
  struct Call {
    int64_t number;
    std::string id;
  };
  std::map<std::string, Call> calls;
  int64_t count = 0;
  for (auto message = messages.begin(); message != messages.end();) {
    if (!isResult(*message)) {
      if (message->contains("tool_calls"))
        for (OrderedJson &call : (*message)["tool_calls"]) {
          const std::string given = call["id"], tool = call["function"]["name"];
          call["id"] = format.namesCallsById ? numberedCallId(tool, count) : given;
          calls[given] = {count++, call["id"]};
        }
      ++message;
      continue;
    }
    std::multimap<int64_t, OrderedJson> results;
    for (auto result = message; result != messages.end() && isResult(*result); ++result) {
      const Call &call = calls.at(result->at("tool_call_id"));
      (*result)["tool_call_id"] = call.id;
      results.emplace(call.number, std::move(*result));
    }
    for (auto &[number, result] : results)
      *message++ = std::move(result);
  }
}

void writeCallsIntoContent(OrderedJson &message, const ChatFormat &format) {
  OrderedJson calls = OrderedJson::array();
  for (OrderedJson &call : message["tool_calls"])
    calls.push_back(std::move(call["function"]));
  message.erase("tool_calls");
  addParagraph(contentOf(message), format.write(calls));
}

void turnResultsIntoQuestions(OrderedJson::array_t &messages) {
  OrderedJson::array_t turned;
  for (bool followsResult = false; OrderedJson &message : messages) {
    if (!isResult(message)) {
      turned.push_back(std::move(message));
      followsResult = false;
      continue;
    }
    if (!std::exchange(followsResult, true))
      turned.push_back({{"role", "user"}, {"content", ""}});
    addParagraph(contentOf(turned.back()), "<tool_response>\n" + contentOf(message) + "\n</tool_response>");
  }
  messages = std::move(turned);
}

TracedText guideTo(const OrderedJson &tools, const ChatFormat &format) {
  static const jinja::Template guide(toolGuideTemplate(), "the guide to tools");
  const OrderedJson call = {{"name", "TOOL_NAME"}, {"arguments", {{"ARGUMENT_NAME", "value"}}}};
  const OrderedJson variables = {{"tools", tools}, {"example", format.write(OrderedJson::array({call}))}};
  return guide.trace(variables, jinja::sourcesIn(variables));
}

/// Messages with at most one round of calls among them.
struct Stretch {
  OrderedJson::array_t messages;
  bool continuesTurn = false; ///< it starts with calls that follow results, and so with no mark of a new turn
};

/// All system messages go into the first, where such a template would move them.
std::vector<Stretch> stretchesOf(const OrderedJson &messages) {
  std::vector<Stretch> stretches(1);
  for (bool hasRound = false, followsResult = false; const OrderedJson &message : messages) {
    if (message.at("role") == "system") {
      stretches.front().messages.push_back(message);
      continue;
    }
    const bool calls = message.contains("tool_calls");
    if (hasRound && (calls || message.at("role") == "user")) {
      stretches.push_back({{}, calls && followsResult});
      hasRound = false;
    }
    stretches.back().messages.push_back(message);
    followsResult = isResult(message);
    hasRound |= calls || followsResult;
  }
  return stretches;
}

void appendFrom(TracedText &whole, const TracedText &part, size_t start) {
  const size_t base = whole.text.size();
  whole.text.append(part.text, start);
  for (Passage passage : part.passages) {
    if (passage.end <= start)
      continue;
    passage.begin = static_cast<uint32_t>(base + std::max<size_t>(passage.begin, start) - start);
    passage.end = static_cast<uint32_t>(base + passage.end - start);
    whole.passages.push_back(passage);
  }
}

/// Renders the stretch after a made-up exchange, whose text is then left out. `part` has all but the messages.
void appendStretch(TracedText &whole, Stretch stretch, Conversation part, const ModelText &model) {
  constexpr std::string_view kAnswer = "MLAC_ANSWER";
  part.messages = OrderedJson::array({chatMessage("user", "?"), chatMessage("assistant", kAnswer)});
  std::string opening = model.renderChat(
      {.messages = part.messages, .tools = {}, .variables = part.variables, .addGenerationPrompt = false});
  if (stretch.continuesTurn) {
    opening.resize(std::min(opening.rfind(kAnswer), opening.size()));
    part.messages.erase(1);
  }
  std::ranges::move(stretch.messages, std::back_inserter(part.messages.get_ref<OrderedJson::array_t &>()));
  const TracedText text = model.traceChat(part);
  if (!text.text.starts_with(opening))
    throw jinja::Rejection("the chat template cannot write a second round of tool calls");
  appendFrom(whole, text, opening.size());
}

} // namespace

TracedText traceRounds(const Conversation &conversation, const ModelText &model) {
  std::vector<Stretch> stretches;
  if (model.templateTraits().writesOnlyOneRound)
    stretches = stretchesOf(conversation.messages);
  if (stretches.size() <= 1)
    return model.traceChat(conversation);

  Conversation middle;
  middle.addGenerationPrompt = false;
  middle.parseMarkers = conversation.parseMarkers;
  // Variables may be large, so only the two ends get them.
  Conversation first = middle, last = middle;
  first.messages = std::move(stretches.front().messages);
  first.toolGuide = conversation.toolGuide;
  first.variables = last.variables = conversation.variables;
  last.addGenerationPrompt = conversation.addGenerationPrompt;
  last.continueFinalMessage = conversation.continueFinalMessage;

  TracedText whole = model.traceChat(first);
  for (size_t i = 1; i < stretches.size(); ++i)
    appendStretch(whole, std::move(stretches[i]), i + 1 < stretches.size() ? middle : last, model);
  return whole;
}

void fitToolsToTemplate(Conversation &conversation, const ModelText &model) {
  const ChatFormat &format = model.chatFormat();
  const TemplateTraits &traits = model.templateTraits();
  auto &messages = conversation.messages.get_ref<OrderedJson::array_t &>();
  matchResultsToCalls(messages, format);

  const bool isTaught = !traits.describesTools && !traits.writesCalls;
  for (OrderedJson &message : messages) {
    if (!message.contains("tool_calls"))
      continue;
    for (OrderedJson &call : message["tool_calls"]) {
      OrderedJson &arguments = call["function"]["arguments"];
      if (!traits.wantsArgumentsAsText)
        arguments = argumentsAsObject(std::move(arguments));
      else if (!arguments.is_string() || arguments.get_ref<const std::string &>().empty())
        arguments = spacedJson(argumentsAsObject(std::move(arguments)));
    }
    if (isTaught)
      writeCallsIntoContent(message, format);
  }
  if (isTaught && !traits.writesResults)
    turnResultsIntoQuestions(messages);

  if (conversation.tools.empty())
    return;
  if (format.sortsToolKeys) {
    const Json sorted = conversation.tools;
    conversation.tools = toOrdered(sorted);
    if (std::optional<std::string> declared = traits.wantsTypeScript ? toolsAsTypeScript(sorted) : std::nullopt)
      conversation.variables["tools_ts_str"] = std::move(*declared);
  }
  if (!traits.describesTools)
    conversation.toolGuide = guideTo(conversation.tools, format);
}

void settleSystemMessages(Conversation &conversation, const ModelText &model) {
  OrderedJson::array_t settled;
  for (OrderedJson &message : conversation.messages) {
    const bool isAtStart = settled.size() == 1 && settled.back()["role"] == "system";
    if (message["role"] != "system" || settled.empty() ||
        (!isAtStart && model.templateTraits().keepsLaterSystemMessages)) {
      settled.push_back(std::move(message));
    } else if (settled.back()["role"] != "assistant") { // a turn of its own would make templates drop the reasoning
      addParagraph(contentOf(settled.back()), contentOf(message));
    } else {
      message["role"] = "user";
      settled.push_back(std::move(message));
    }
  }
  conversation.messages = std::move(settled);
}

} // namespace mlac
