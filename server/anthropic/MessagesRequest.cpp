#include "server/anthropic/Messages.h"

#include "server/generation/Chat.h"
#include "server/generation/Options.h"
#include "text/chat/Paragraphs.h"
#include "text/chat/ToolHistory.h"

#include <climits>

namespace mlac::serve {
namespace {

std::string textOf(const Fields &block) {
  const std::string_view type = block.requireText("type");
  if (type != "text" && type != "tool_reference")
    refusePart(block);
  return std::string(block.requireText(type == "text" ? "text" : "tool_name"));
}

/// Claude Code opens with a line for Anthropic's accounts. It changes within a conversation, and would defeat the
/// prefix cache.
std::string withoutBillingLine(std::string text) {
  if (text.starts_with("x-anthropic-billing-header:"))
    text.erase(0, text.find_first_not_of('\n', text.find('\n')));
  return text;
}

void readAnswerBlock(const Fields &block, Chat &chat) {
  const std::string_view type = block.requireText("type");
  if (type == "thinking")
    chat.addToAnswer("reasoning_content", block.requireText("thinking"));
  else if (type == "tool_use")
    chat.addCall(block.requireText("id"), block.requireText("name"), block.nested("input").json());
  else if (type != "redacted_thinking")
    chat.addToAnswer("content", textOf(block));
}

/// Each result becomes a message, and all the text one more after them.
void readUserBlocks(const Fields &message, Chat &chat) {
  std::string text;
  bool hasResults = false;
  message.forEach("content", [&](const Fields &block) {
    if (block.requireText("type") == "tool_result") {
      chat.addResult(block, "tool_use_id", {{"content", joinParts(block, "content", textOf)}});
      hasResults = true;
    } else {
      addParagraph(text, textOf(block));
    }
  });
  if (!hasResults || !text.empty())
    chat.addMessage("user", text);
}

void readMessage(const Fields &message, Chat &chat) {
  const std::string_view role = message.requireText("role");
  if (role != "user" && role != "assistant" && role != "system")
    message.refuse("role", "must be user, assistant or system, not ", excerpt(role));
  const bool isPlain = message.require("content").is_string();
  if (role == "assistant") {
    chat.addToAnswer("content", isPlain ? message.requireText("content") : "");
    if (!isPlain)
      message.forEach("content", [&](const Fields &block) { readAnswerBlock(block, chat); });
  } else if (isPlain || role == "system") {
    chat.addMessage(role, joinParts(message, "content", textOf));
  } else {
    readUserBlocks(message, chat);
  }
}

void readTools(const Fields &body, Toolbox &tools) {
  body.forEach("tools", [&](const Fields &tool) {
    const std::string_view type = tool.text("type").value_or("custom");
    // Anthropic's servers run these themselves. The model does without.
    for (const std::string_view hosted : {"web_search_", "web_fetch_", "tool_search_", "code_execution_", "advisor_"})
      if (type.starts_with(hosted))
        return;
    if (type != "custom")
      tool.refuse("type", "is ", excerpt(type), ", and only tools with an `input_schema` are supported");
    tool.require("input_schema");
    tools.add(tool, std::string(tool.requireText("name")), "input_schema");
  });

  const Fields choice = body.nested("tool_choice");
  const std::string_view type = choice.json().empty() ? "auto" : choice.requireText("type");
  if (type != "auto" && type != "none" && type != "any" && type != "tool")
    choice.refuse("type", "must be auto, none, any or tool, not ", excerpt(type));
  if (type == "tool")
    tools.allow(std::string(choice.requireText("name")), choice, "name");
  if (type == "tool" || choice.flag("disable_parallel_tool_use").value_or(false))
    tools.allowOneCall();
  using enum Toolbox::Choice;
  tools.choose(type == "auto" ? Auto : type == "none" ? None : Required, body, "tool_choice");
}

Chat readConversation(const Fields &body, const ServedModel &model) {
  Chat chat(model, "messages");
  if (body.list("messages").empty())
    body.refuse("messages", "must hold at least one message");
  if (const std::string system = withoutBillingLine(joinParts(body, "system", textOf)); !system.empty())
    chat.addMessage("system", system);
  body.forEach("messages", [&](const Fields &message) { readMessage(message, chat); });
  settleSystemMessages(chat.conversation, model.text);
  chat.conversation.continueFinalMessage =
      chat.endsWithAnswer() && !chat.conversation.messages.back().contains("tool_calls");

  readTools(body, chat.tools);
  const Fields output = body.nested("output_config");
  chat.output = output.find("format") ? readTypedFormat(output, "format") : readTypedFormat(body, "output_format");
  chat.readVariables(body, output.find("effort"));
  return chat;
}

} // namespace

GenerationRequest readMessagesRequest(const Fields &body, const ServedModel &model) {
  GenerationRequest request;
  readCommonOptions(body, "stop_sequences", model, request);
  body.require("max_tokens");
  request.maxTokens = body.integer("max_tokens", 1, INT_MAX).value_or(0);
  if (!body.list("mcp_servers").empty())
    body.refuse("mcp_servers", "is not supported; let the client call them, as `tools`");
  readConversation(body, model).complete(request);
  return request;
}

Rope countTokens(const Fields &body, const ServedModel &model) {
  return serialise({{"input_tokens", readConversation(body, model).encode().size()}});
}

} // namespace mlac::serve
