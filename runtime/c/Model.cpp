#include "runtime/c/Model.h"

#include "runtime/c/Boundary.h"
#include "runtime/engine/Engine.h"
#include "text/tokenizer/OrderedJson.h"
#include "text/tokenizer/Utf8.h"

using namespace mlac;
using namespace mlac::c;

namespace {

const Model &modelOf(const mlac_model *model) { return *required(model, "model")->shared; }

bool hasFlag(uint32_t flags, uint32_t onlyKnown) {
  if ((flags & ~onlyKnown) != 0)
    failMisused("flags is ", flags, ", which mlac ", mlac_version(), " does not know");
  return flags != 0;
}

template <class Make> mlac_status returnTokens(int32_t **tokens, size_t *count, const Make &make) {
  return guard([&] {
    output(tokens, "tokens");
    output(count, "count");
    const std::vector<int32_t> made = make();
    *tokens = static_cast<int32_t *>(copyForCaller(std::as_bytes(std::span(made))));
    *count = made.size();
  });
}

template <class Make> mlac_status returnText(char **text, size_t *length, const Make &make) {
  return guard([&] {
    size_t unwanted = 0;
    output(text, "text");
    size_t &madeLength = output(length ? length : &unwanted, "length");
    const std::string made = make();
    *text = static_cast<char *>(copyForCaller(std::as_bytes(std::span(made))));
    madeLength = made.size();
  });
}

std::string_view checkedText(std::string_view text, const std::string &name) {
  if (const std::optional<size_t> offset = findInvalidUtf8(text))
    fail(name, " is not UTF-8 at byte ", *offset);
  return text;
}

OrderedJson parseExtra(const char *json, const std::string &name) {
  return json ? parseOrderedObject(json, name) : OrderedJson::object();
}

OrderedJson readMessage(const mlac_message &message, const std::string &name) {
  const std::string role = name + ".role";
  JsonEntries entries;
  entries.emplace_back("role", checkedText(required(message.role, role.c_str()), role));
  entries.emplace_back("content", nullptr);
  if (message.content)
    entries.emplace_back("content", checkedText(message.content, name + ".content"));
  appendEntries(entries, parseExtra(message.extra_json, name + ".extra_json"));
  return objectOf(std::move(entries));
}

Conversation readChat(const mlac_chat *given) {
  const mlac_chat chat = readStruct(required(given, "chat"), "chat");
  if (chat.ending < MLAC_START_ANSWER || chat.ending > MLAC_END_AFTER_MESSAGES)
    failMisused("chat->ending is ", chat.ending, ", which is no mlac_chat_ending");
  Conversation conversation;
  for (const mlac_message &message : arrayOf(chat.messages, chat.message_count, "chat->messages"))
    conversation.messages.push_back(readMessage(message, concat("messages[", conversation.messages.size(), "]")));
  conversation.variables = parseExtra(chat.extra_json, "chat->extra_json");
  conversation.tools = conversation.variables.value("tools", OrderedJson());
  conversation.addGenerationPrompt = chat.ending == MLAC_START_ANSWER;
  conversation.continueFinalMessage = chat.ending == MLAC_CONTINUE_FINAL_MESSAGE;
  conversation.parseMarkers = chat.parse_markers != 0;
  return conversation;
}

} // namespace

mlac_status mlac_model_open(const char *artifactPath, mlac_model **model) {
  return guard([&] {
    output(model, "model");
    // Weights load later, when the program may have changed its folder.
    const Path path = required(artifactPath, "artifact_path");
    *model = new mlac_model{std::make_shared<Model>(path.empty() ? path : absolute(path))};
  });
}

void mlac_model_close(mlac_model *model) { delete model; }

mlac_status mlac_model_describe(const mlac_model *model, mlac_model_info *info) {
  return guard([&] {
    const auto &[artifact, text, runners] = modelOf(model);
    mlac_model_info facts = {};
    facts.name = text.name().c_str();
    facts.target = artifact.manifest().target.c_str();
    facts.vocabulary = artifact.plan().vocabulary;
    facts.max_context = artifact.plan().maxContext;
    facts.end_tokens = text.endTokens().data();
    facts.end_token_count = text.endTokens().size();
    facts.has_tokenizer = text.hasTokenizer();
    facts.has_chat_template = text.hasChatTemplate();
    writeStruct(facts, info, "info");
  });
}

mlac_status mlac_model_sampling(const mlac_model *model, mlac_sampling *sampling) {
  return guard([&] {
    const SamplingSettings &defaults = modelOf(model).text.samplingDefaults();
    mlac_sampling values = {};
    values.temperature = defaults.temperature;
    // A top-p of 0 keeps one token, and in C turns the filter off.
    values.top_k = defaults.topP == 0 ? 1 : defaults.topK;
    values.top_p = defaults.topP;
    values.min_p = defaults.minP;
    values.repetition_penalty = defaults.repetitionPenalty;
    values.presence_penalty = defaults.presencePenalty;
    values.frequency_penalty = defaults.frequencyPenalty;
    writeStruct(values, sampling, "sampling");
  });
}

mlac_status mlac_tokenize(const mlac_model *model, const char *text, size_t length, uint32_t flags, int32_t **tokens,
                          size_t *count) {
  return returnTokens(tokens, count, [&] {
    const ModelText &modelText = modelOf(model).text;
    const std::string_view input(arrayOf(text, length, "text").data(), length);
    return hasFlag(flags, MLAC_AS_PROMPT) ? modelText.encodePrompt(input) : modelText.tokenizer().encode(input);
  });
}

mlac_status mlac_detokenize(const mlac_model *model, const int32_t *tokens, size_t count, uint32_t flags, char **text,
                            size_t *length) {
  return returnText(text, length, [&] {
    using enum Tokenizer::Specials;
    const std::span ids = arrayOf(tokens, count, "tokens");
    checkTokenIds(ids, modelOf(model).artifact.plan());
    return modelOf(model).text.tokenizer().decode(ids, hasFlag(flags, MLAC_SKIP_SPECIAL) ? Skip : Keep);
  });
}

mlac_status mlac_render_chat(const mlac_model *model, const mlac_chat *chat, char **text, size_t *length) {
  return returnText(text, length, [&] { return modelOf(model).text.renderChat(readChat(chat)); });
}

mlac_status mlac_tokenize_chat(const mlac_model *model, const mlac_chat *chat, int32_t **tokens, size_t *count) {
  return returnTokens(tokens, count, [&] { return modelOf(model).text.encodeChat(readChat(chat)); });
}
