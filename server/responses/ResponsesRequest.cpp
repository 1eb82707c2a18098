#include "server/responses/Responses.h"

#include "server/generation/Chat.h"
#include "server/generation/Options.h"
#include "text/chat/ToolHistory.h"

#include <algorithm>
#include <climits>

namespace mlac::serve {
namespace {

/// OpenAI's servers run these themselves. The model does without.
constexpr std::array<std::string_view, 6> kHostedTools = {"web_search",       "file_search", "code_interpreter",
                                                          "image_generation", "tool_search", "mcp"};

bool isHosted(std::string_view type) {
  return std::ranges::any_of(kHostedTools, [&](std::string_view hosted) { return type.starts_with(hosted); });
}

std::string textOf(const Fields &part) {
  const std::string_view type = part.requireText("type");
  if (type != "text" && !type.ends_with("_text") && type != "refusal")
    refusePart(part);
  return std::string(part.requireText(type == "refusal" ? "refusal" : "text"));
}

std::string modelsNameOf(std::string_view name, std::string_view space) {
  return concat(space, space.empty() || space.ends_with('_') ? "" : "__", name);
}

std::string nameIn(const Fields &call) {
  return modelsNameOf(call.requireText("name"), call.text("namespace").value_or(""));
}

void readMessage(const Fields &item, Chat &chat) {
  const std::string_view role = item.requireText("role");
  if (role != "user" && role != "assistant" && role != "system" && role != "developer")
    item.refuse("role", "must be system, developer, user or assistant, not ", excerpt(role));
  item.require("content");
  if (const std::string text = joinParts(item, "content", textOf); role == "assistant")
    chat.addToAnswer("content", text);
  else
    chat.addMessage(role == "user" ? "user" : "system", text);
}

void readItem(const Fields &item, Chat &chat) {
  const std::string_view type = item.text("type").value_or("message");
  if (type == "message") {
    readMessage(item, chat);
  } else if (type == "reasoning") {
    const std::string thoughts = joinParts(item, "content", textOf);
    chat.addToAnswer("reasoning_content", thoughts.empty() ? joinParts(item, "summary", textOf) : thoughts);
  } else if (type == "function_call") {
    chat.addCall(item.requireText("call_id"), nameIn(item), item.requireText("arguments"));
  } else if (type == "custom_tool_call") {
    chat.addCall(item.requireText("call_id"), nameIn(item), {{"input", item.requireText("input")}});
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    item.require("output");
    chat.addResult(item, "call_id", {{"content", joinParts(item, "output", textOf)}});
  } else if (type == "item_reference") {
    item.refuse("type", "is \"item_reference\", but nothing is stored here; send the item itself");
  } else if (!isHosted(type)) {
    refusePart(item);
  }
}

/// The function that stands for a tool that takes free text. Its grammar is shown to the model, and not enforced.
OrderedJson asFunction(const Fields &custom) {
  std::string description(custom.text("description").value_or(""));
  if (const std::optional<std::string_view> grammar = custom.nested("format").text("definition"))
    description.append("\n\nThe string `input` follows this grammar:\n").append(*grammar);
  static const OrderedJson parameters =
      OrderedJson::parse(R"({"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]})");
  return {{"description", description}, {"parameters", parameters}};
}

void readTool(const Fields &tool, std::string_view space, Toolbox &tools, ResponsesRequest &request) {
  const std::string_view type = tool.requireText("type");
  if (isHosted(type))
    return;
  if (type == "namespace" && space.empty()) {
    const std::string_view own = tool.requireText("name"); // once, since a search goes through all the keys
    return tool.forEach("tools", [&](const Fields &inner) { readTool(inner, own, tools, request); });
  }
  if (type != "function" && type != "custom")
    tool.refuse("type", "is ", excerpt(type), ", and only function, custom and namespace tools are supported");
  const std::string_view name = tool.requireText("name");
  const std::string modelsName = modelsNameOf(name, space);
  const OrderedJson function = type == "custom" ? asFunction(tool) : OrderedJson();
  tools.add(type == "custom" ? Fields(function, tool.ownPath()) : tool, modelsName, "parameters");
  request.clientTools[modelsName] = {std::string(name), std::string(space), type == "custom"};
}

void refuseUnsupported(const Fields &body) {
  for (const char *name : {"previous_response_id", "conversation", "prompt"})
    if (body.find(name))
      body.refuse(name, "is not supported, since nothing is stored here; send the whole history as `input`");
  if (body.flag("background").value_or(false))
    body.refuse("background", "is not supported, since nothing is stored here");
  if (body.integer("top_logprobs", 0, INT_MAX).value_or(0) > 0)
    body.refuse("top_logprobs", "is not supported here; use /v1/chat/completions");
}

/// They stay in memory until the answer ends, so a large one is left at its default.
Reply repeatedSettings(const Fields &body) {
  constexpr size_t kMaxBytes = 256 * kKiB;
  Reply settings = Reply::parse(R"({"instructions": null, "max_output_tokens": null, "metadata": {},
      "parallel_tool_calls": true, "reasoning": null, "temperature": null, "text": {"format": {"type": "text"}},
      "tool_choice": "auto", "tools": [], "top_p": null})");
  for (const auto &[name, value] : settings.items())
    if (const OrderedJson *given = body.find(name); given && given->dump().size() <= kMaxBytes)
      value = *given;
  return settings;
}

} // namespace

ResponsesRequest readResponsesRequest(const Fields &body, const ServedModel &model) {
  refuseUnsupported(body);
  ResponsesRequest request;
  readCommonOptions(body, "stop", model, request);
  request.maxTokens = body.integer("max_output_tokens", 1, INT_MAX).value_or(model.context);

  Chat chat(model, "input");
  if (const std::string_view instructions = body.text("instructions").value_or(""); !instructions.empty())
    chat.addMessage("system", instructions);
  if (body.require("input").is_string())
    chat.addMessage("user", body.requireText("input"));
  else
    body.forEach("input", [&](const Fields &item) { readItem(item, chat); });
  settleSystemMessages(chat.conversation, model.text);

  body.forEach("tools", [&](const Fields &tool) { readTool(tool, "", chat.tools, request); });
  readOpenAiToolChoice(body, chat.tools, nameIn);
  chat.output = readTypedFormat(body.nested("text"), "format");
  chat.readVariables(body, body.nested("reasoning").find("effort"));
  chat.complete(request);
  request.settings = repeatedSettings(body);
  return request;
}

} // namespace mlac::serve
