#include "tools/serve/Prompts.h"

#include "runtime/text/Utf8.h"

namespace mlac::serve {
namespace {

/// Runs a step that the model's text side may refuse, and lays the refusal at `field`.
template <class Step> std::vector<int> encodeField(const std::string &field, const Step &step) {
  try {
    return step();
  } catch (const ApiError &) {
    throw;
  } catch (const Error &error) {
    refuseField(field, "cannot be used: ", error.what());
  }
}

/// Tokenises ever longer starts of a long text, so that the work before a refusal follows the context, not the text.
void refuseFarPastContext(std::string_view text, const std::string &field, const ServedModel &model) {
  constexpr size_t kTokensNearCut = 1024; // may differ from those of the whole text
  const size_t most = model.context + kTokensNearCut;
  for (size_t bytes = 8 * most; model.text.hasTokenizer() && 2 * bytes < text.size(); bytes *= 2) {
    std::string_view start = text.substr(0, bytes);
    start.remove_suffix(unfinishedUtf8(start));
    if (const size_t tokens = model.text.tokenizer().encode(start).size(); tokens > most)
      refuseLength(field, concat(tokens, " in its first ", start.size(), " bytes alone; shorten `", field, '`'), model);
  }
}

std::string_view suffixOf(const Fields &body) { return body.text("suffix").value_or(""); }

Prompt readPrompt(const Json &value, const Fields &body, const ServedModel &model) {
  if (value.is_string()) {
    const auto &text = value.get_ref<const std::string &>();
    refuseFarPastContext(text, "prompt", model);
    refuseFarPastContext(suffixOf(body), "suffix", model);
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
  if (role == "tool" || role == "function")
    message.refuse("role", "is ", excerpt(role), ", and tool calls are not supported");
  if (role != "system" && role != "user" && role != "assistant")
    message.refuse("role", "must be system, developer, user or assistant, not ", excerpt(role));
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
  for (const char *name : {"tool_calls", "function_call"})
    if (result.contains(name))
      message.refuse(name, "is not supported");
  result["role"] = readRole(message);
  result["content"] = message.find("content") || result["role"] != "assistant" ? readContent(message) : "";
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
  // An editor sends an empty suffix at the end of a file. Where filling is impossible, that asks for nothing.
  const bool canFill = model.text.canFillInTheMiddle() && !body.flag("echo").value_or(false);
  if (const std::optional<std::string_view> suffix = body.text("suffix"); suffix && (canFill || !suffix->empty()))
    return encodeField("suffix", [&, after = *suffix] { return model.text.encodeFillInTheMiddle(text, after); });
  return encodeField(
      "prompt", [&] { return addsSpecials ? model.text.encodePrompt(text) : model.text.tokenizer().encode(text); });
}

std::vector<int> encodeMessages(const Fields &body, const ServedModel &model, bool mustFit) {
  const Conversation conversation = readConversation(body);
  const bool addsSpecials = body.flag("add_special_tokens").value_or(false);
  return encodeField("messages", [&] {
    const Tokenizer &tokenizer = model.text.tokenizer();
    const std::string text = model.text.renderChat(conversation);
    if (mustFit)
      refuseFarPastContext(text, "messages", model);
    return addsSpecials ? model.text.encodePrompt(text) : tokenizer.encode(text);
  });
}

void refuseLength(const std::string &field, const std::string &length, const ServedModel &model) {
  // Clients look for OpenAI's words, "maximum context length", to learn that they must shorten a conversation.
  throw ApiError(Status::BadRequest,
                 concat("this model's maximum context length is ", model.context, " tokens, and the prompt has ",
                        length, ", to stay within ", model.contextLimit),
                 field, "context_length_exceeded");
}

} // namespace mlac::serve
