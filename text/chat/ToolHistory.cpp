#include "text/chat/ToolHistory.h"

#include "support/StrictJson.h"
#include "text/chat/BuiltInTemplates.h"
#include "text/chat/TemplateTraits.h"
#include "text/chat/TypeScriptTools.h"
#include "text/jinja/Markers.h"

#include <map>

namespace mlac {
namespace {

std::string &contentOf(OrderedJson &message) { return message["content"].get_ref<std::string &>(); }
bool isResult(const OrderedJson &message) { return message.at("role") == "tool"; }

void addParagraph(std::string &text, std::string_view more) { text.append(text.empty() ? "" : "\n\n").append(more); }

/// A call that the model malformed comes back too, and must not end the conversation.
OrderedJson argumentsAsObject(OrderedJson arguments) {
  if (!arguments.is_string())
    return arguments;
  const auto &text = arguments.get_ref<const std::string &>();
  try {
    parseStrictJsonObject(text, "", {});
    return parseOrdered(text);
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

} // namespace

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
      else if (!arguments.is_string() || arguments == "")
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
