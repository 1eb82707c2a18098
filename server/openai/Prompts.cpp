#include "server/openai/Prompts.h"

#include "text/tokenizer/OrderedJson.h"
#include "text/tokenizer/Utf8.h"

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

/// A message's content, and the thoughts that a client has put among its parts.
struct Content {
  std::string text, thoughts;
};

std::string_view requireText(const Fields &part, std::string_view name) {
  const std::optional<std::string_view> text = part.text(name);
  if (!text)
    part.refuse(name, "is required");
  return *text;
}

bool hasText(const Fields &message, std::string_view name) {
  const Json *value = message.find(name);
  return value && value->is_string() && !value->get_ref<const std::string &>().empty();
}

/// Joins parts with newlines, as vLLM does.
Content readContent(const Fields &message, std::string_view name, bool mayHaveThoughts) {
  const Json &content = message.require(name);
  if (content.is_string())
    return {content.get<std::string>(), ""};
  if (!content.is_array())
    message.refuse(name, "must be a string or a list of text parts, not ", excerpt(content));
  Content joined;
  for (size_t i = 0, texts = 0; i < content.size(); ++i) {
    const Fields part(content[i], concat(message.pathOf(name), '[', i, ']'));
    const Json &type = part.require("type");
    if (type == "text") {
      joined.text.append(texts++ == 0 ? "" : "\n").append(requireText(part, "text"));
    } else if (!mayHaveThoughts || (type != "thinking" && type != "reasoning" && type != "redacted_thinking")) {
      part.refuse("type", "is ", excerpt(type), ", and only parts of type \"text\" are supported");
    } else {
      for (const char *key : {"thinking", "reasoning", "text"})
        if (part.find(key))
          joined.thoughts.append(joined.thoughts.empty() ? "" : "\n").append(readContent(part, key, false).text);
    }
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

OrderedJson readMessage(const Fields &message) {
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
  const std::string role = readRole(message);
  const bool isAnswer = role == "assistant";
  Content content = message.find("content") || !isAnswer ? readContent(message, "content", isAnswer) : Content();
  result["role"] = role;
  result["content"] = std::move(content.text);
  // Clients return an answer's thoughts in several places, and templates look in one.
  if (isAnswer && hasText(message, "reasoning"))
    content.thoughts = requireText(message, "reasoning");
  if (!content.thoughts.empty() && !hasText(message, "reasoning_content"))
    result["reasoning_content"] = std::move(content.thoughts);
  return toOrdered(result);
}

/// Takes a value of `reasoning_effort` or of `thinking`, such as {"type": "disabled"}.
bool asksToThink(const Json &value) {
  static const Json refusals = {"none", "disabled", "off", "false", false, 0};
  if (value.is_object())
    return std::ranges::all_of(std::array{"type", "enabled"},
                               [&](const char *key) { return !value.contains(key) || asksToThink(value[key]); });
  return std::find(refusals.begin(), refusals.end(), value) == refusals.end();
}

/// Some templates' switch is `enable_thinking`, and others' is `thinking`, so a request sets both.
OrderedJson readVariables(const Fields &body) {
  const Fields given = body.nested("chat_template_kwargs");
  const Json *effort = body.find("reasoning_effort"), *thinking = body.find("thinking");
  JsonEntries variables;
  if (effort || thinking) {
    const Json *wish = nullptr;
    for (const Json *each :
         {given.find("enable_thinking"), given.find("thinking"), thinking, given.find("reasoning_effort"), effort})
      wish = wish ? wish : each;
    const bool thinks = asksToThink(*wish);
    variables.emplace_back("enable_thinking", thinks);
    // To a template every object is true, and so is the word "disabled".
    const bool isLevel = thinks && wish == thinking && !thinking->is_object() && *thinking != "enabled";
    variables.emplace_back("thinking", isLevel ? toOrdered(*thinking) : OrderedJson(thinks));
  }
  if (effort)
    variables.emplace_back("reasoning_effort", toOrdered(*effort));
  appendEntries(variables, toOrdered(given.json()));
  return objectOf(std::move(variables));
}

Conversation readConversation(const Fields &body) {
  const Json &messages = body.list("messages");
  if (messages.empty())
    body.refuse("messages", "must hold at least one message");
  Conversation conversation;
  for (size_t i = 0; i < messages.size(); ++i)
    conversation.messages.emplace_back(readMessage(Fields(messages[i], concat("messages[", i, ']'))));
  conversation.variables = readVariables(body);
  conversation.parseMarkers = body.flag("parse_markers").value_or(false);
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
    std::ignore = model.text.tokenizer(); // first, since a missing tokenizer is the greater fault
    const TracedText chat = model.text.traceChat(conversation);
    if (mustFit)
      refuseFarPastContext(chat.text, "messages", model);
    std::vector<int> tokens = model.text.encodeTraced(chat);
    return addsSpecials ? model.text.withPromptStart(std::move(tokens)) : tokens;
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
