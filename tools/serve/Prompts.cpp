#include "tools/serve/Prompts.h"

namespace mlac::serve {
namespace {

/// Runs a step that the model's text side may refuse, and lays the refusal at `field`.
template <class Step> std::vector<int> encodeField(const std::string &field, const Step &step) {
  try {
    return step();
  } catch (const Error &error) {
    refuseField(field, "cannot be used: ", error.what());
  }
}

std::string_view suffixOf(const Fields &body) { return body.text("suffix").value_or(""); }

Prompt readPrompt(const Json &value, const Fields &body, const ServedModel &model) {
  if (value.is_string()) {
    const auto &text = value.get_ref<const std::string &>();
    return {encodeText(text, body, model), text};
  }
  if (!value.is_array())
    body.refuse("prompt", "must be a string, a list of token ids, or a list of either, but has ", excerpt(value));
  if (!suffixOf(body).empty())
    body.refuse("suffix", "needs a prompt of text, not of token ids");
  return {readTokenIds(value, "prompt", model.vocabulary), std::nullopt};
}

/// Joins text parts with newlines, as vLLM does.
std::string readContent(const Fields &message) {
  const Json &content = message.require("content");
  if (content.is_string())
    return content;
  if (!content.is_array())
    message.refuse("content", "must be a string or a list of text parts, not ", excerpt(content));
  std::string joined;
  for (size_t i = 0; i < content.size(); ++i) {
    const Fields part(content[i], concat(message.pathOf("content"), '[', i, ']'));
    if (part.require("type") != "text")
      part.refuse("type", "is ", excerpt(part.require("type")), ", and only parts of type \"text\" are supported");
    const std::optional<std::string_view> text = part.text("text");
    if (!text)
      part.refuse("text", "is required");
    joined.append(i == 0 ? "" : "\n").append(*text);
  }
  return joined;
}

/// Most templates drop a role that they do not know, so a misspelt one is refused here.
std::string readRole(const Fields &message) {
  const Json &role = message.require("role");
  if (role == "developer")
    return "system";
  if (role != "system" && role != "user" && role != "assistant" && role != "tool")
    message.refuse("role", "must be system, developer, user, assistant or tool, not ", excerpt(role));
  return role;
}

Json readMessage(const Fields &message) {
  if (message.flag("prefix").value_or(false)) // of DeepSeek's own API
    message.refuse("prefix", "is not supported; set `continue_final_message` in the request");
  // Templates ask whether a key is defined, and clients send back the nulls and empty lists of an earlier answer.
  Json result = Json::object();
  for (const auto &[name, value] : message.json().items())
    if (!value.is_null() && value != Json::array())
      result[name] = value;
  result["role"] = readRole(message);
  if (message.find("content") || result["role"] != "assistant")
    result["content"] = readContent(message);
  else
    result["content"] = result.contains("tool_calls") ? Json() : Json("");
  return result;
}

Conversation readConversation(const Fields &body) {
  const Json &messages = body.list("messages");
  if (messages.empty())
    body.refuse("messages", "must hold at least one message");
  Conversation conversation;
  for (size_t i = 0; i < messages.size(); ++i)
    conversation.messages.emplace_back(readMessage(Fields(messages[i], concat("messages[", i, ']'))));
  conversation.variables = body.nested("chat_template_kwargs").json();
  conversation.continueFinalMessage = body.flag("continue_final_message").value_or(false);
  conversation.addGenerationPrompt = body.flag("add_generation_prompt").value_or(!conversation.continueFinalMessage);
  if (conversation.continueFinalMessage && conversation.addGenerationPrompt)
    body.refuse("continue_final_message", "and `add_generation_prompt` cannot both be true");
  return conversation;
}

} // namespace

std::vector<Prompt> readPrompts(const Fields &body, const ServedModel &model) {
  const Json &value = body.require("prompt");
  if (!value.is_array() || value.empty() || value.front().is_number())
    return {readPrompt(value, body, model)};
  if (value.size() > kMaxChoices)
    body.refuse("prompt", "holds ", value.size(), " prompts, more than the limit of ", kMaxChoices);
  std::vector<Prompt> prompts;
  for (const Json &each : value)
    prompts.push_back(readPrompt(each, body, model));
  return prompts;
}

std::vector<int> encodeText(std::string_view text, const Fields &body, const ServedModel &model) {
  const bool addsSpecials = body.flag("add_special_tokens").value_or(true);
  if (const std::string_view suffix = suffixOf(body); !suffix.empty())
    return encodeField("suffix", [&] { return model.text.encodeFillInTheMiddle(text, suffix); });
  return encodeField(
      "prompt", [&] { return addsSpecials ? model.text.encodePrompt(text) : model.text.tokenizer().encode(text); });
}

std::vector<int> encodeMessages(const Fields &body, const ServedModel &model) {
  const Conversation conversation = readConversation(body);
  const bool addsSpecials = body.flag("add_special_tokens").value_or(false);
  return encodeField("messages", [&] {
    return addsSpecials ? model.text.encodePrompt(model.text.renderChat(conversation))
                        : model.text.encodeChat(conversation);
  });
}

} // namespace mlac::serve
