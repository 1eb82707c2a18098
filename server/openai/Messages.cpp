#include "server/openai/Messages.h"

#include "server/openai/StructuredOutput.h"

namespace mlac::serve {
namespace {

/// A message's content, and the thoughts that a client has put among its parts.
struct Content {
  std::string text, thoughts;
};

bool hasText(const Fields &message, std::string_view name) {
  const OrderedJson *value = message.find(name);
  return value && value->is_string() && !value->get_ref<const std::string &>().empty();
}

Content readContent(const Fields &message, std::string_view name, bool mayHaveThoughts, std::string_view separator) {
  const OrderedJson &content = message.require(name);
  if (content.is_string())
    return {content.get<std::string>(), ""};
  if (!content.is_array())
    message.refuse(name, "must be a string or a list of text parts, not ", excerpt(content));
  Content joined;
  size_t texts = 0;
  message.forEach(name, [&](const Fields &part) {
    const OrderedJson &type = part.require("type");
    if (type == "text") {
      joined.text.append(texts++ == 0 ? "" : separator).append(part.requireText("text"));
    } else if (!mayHaveThoughts || (type != "thinking" && type != "reasoning" && type != "redacted_thinking")) {
      refusePart(part);
    } else {
      for (const char *key : {"thinking", "reasoning", "text"})
        if (part.find(key))
          joined.thoughts.append(joined.thoughts.empty() ? "" : separator)
              .append(readContent(part, key, false, separator).text);
    }
  });
  return joined;
}

/// Most templates drop a role that they do not know, so a misspelt one is refused here.
std::string readRole(const Fields &message) {
  const OrderedJson &role = message.require("role");
  if (role != "system" && role != "developer" && role != "user" && role != "assistant" && role != "tool")
    message.refuse("role", "must be system, developer, user, assistant or tool, not ", excerpt(role));
  return role == "developer" ? "system" : role.get<std::string>();
}

/// The function of a tool, of a call or of a choice.
Fields functionOf(const Fields &holder) {
  if (const std::string_view type = holder.text("type").value_or("function"); type != "function")
    holder.refuse("type", "is ", excerpt(type), ", and only \"function\" is supported");
  holder.require("function");
  return holder.nested("function");
}

std::string nameIn(const Fields &holder) { return std::string(functionOf(holder).requireText("name")); }

void readCall(const Fields &call, Chat &chat) {
  const Fields function = functionOf(call);
  const OrderedJson *arguments = function.find("arguments");
  chat.addCall(call.requireText("id"), function.requireText("name"),
               arguments && arguments->is_object() ? *arguments : OrderedJson(function.text("arguments").value_or("")));
}

void readMessage(const Fields &message, std::string_view separator, Chat &chat) {
  if (message.flag("prefix").value_or(false)) // of DeepSeek's own API
    message.refuse("prefix", "is not supported; set `continue_final_message` in the request");
  if (message.find("function_call"))
    message.refuse("function_call", "is not supported; use `tool_calls`");
  const std::string role = readRole(message);
  const bool isAnswer = role == "assistant";
  if (!isAnswer && !message.list("tool_calls").empty())
    message.refuse("tool_calls", "belongs only in an assistant's message");
  Content content =
      message.find("content") || !isAnswer ? readContent(message, "content", isAnswer, separator) : Content();
  // Clients return an answer's thoughts in several places, and templates look in one.
  if (isAnswer && hasText(message, "reasoning"))
    content.thoughts = message.requireText("reasoning");

  // Templates ask whether a key is defined, and clients send back the nulls and empty lists of an earlier answer.
  JsonEntries entries = {{"role", nullptr}, {"content", nullptr}};
  if (!message.list("tool_calls").empty()) // before the client's own keys, which each call would else search through
    entries.emplace_back("tool_calls", OrderedJson::array());
  for (const auto &[name, value] : message.json().items())
    if (!value.is_null() && value != OrderedJson::array() && name != "content" && name != "tool_calls")
      entries.emplace_back(name, value);
  entries.emplace_back("role", role);
  entries.emplace_back("content", std::move(content.text));
  if (!content.thoughts.empty() && !hasText(message, "reasoning_content"))
    entries.emplace_back("reasoning_content", std::move(content.thoughts));
  if (role == "tool")
    return chat.addResult(message, "tool_call_id", objectOf(std::move(entries)));
  chat.addMessage(objectOf(std::move(entries)));
  message.forEach("tool_calls", [&](const Fields &call) { readCall(call, chat); });
}

} // namespace

Chat readChat(const Fields &body, const ServedModel &model) {
  Chat chat(model, "messages");
  // vLLM joins a message's parts with a newline, and DeepSeek's own scripts with two.
  const bool isScripted = model.text.chatFormat().arguments == ChatFormat::Arguments::TypedTags;
  body.forEach("messages", [&](const Fields &message) { readMessage(message, isScripted ? "\n\n" : "\n", chat); });
  body.forEach("tools",
               [&](const Fields &tool) { chat.tools.add(functionOf(tool), nameIn(tool), "parameters", tool.json()); });
  readOpenAiToolChoice(body, chat.tools, nameIn);
  chat.output = readStructuredOutput(body);
  chat.readVariables(body, body.find("reasoning_effort"));
  chat.addsPromptStart = body.flag("add_special_tokens").value_or(false);

  Conversation &conversation = chat.conversation;
  conversation.parseMarkers = body.flag("parse_markers").value_or(false);
  conversation.continueFinalMessage = body.flag("continue_final_message").value_or(false);
  conversation.addGenerationPrompt = body.flag("add_generation_prompt").value_or(!conversation.continueFinalMessage);
  if (conversation.continueFinalMessage && conversation.addGenerationPrompt)
    body.refuse("continue_final_message", "and `add_generation_prompt` cannot both be true");
  return chat;
}

} // namespace mlac::serve
