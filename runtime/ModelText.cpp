#include "runtime/ModelText.h"

#include "runtime/TextSettings.h"
#include "runtime/jinja/Template.h"

#include <algorithm>

namespace mlac {
namespace {

using OrderedJson = nlohmann::ordered_json;

/// The tokens that go before the prefix, before the suffix and after it.
using FillTokens = std::array<std::string_view, 3>;
constexpr std::array<FillTokens, 3> kFillTokens = {{
    {"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"}, // DeepSeek
    {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"}, // Qwen
    {"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},       // models with StarCoder's tokenizer
}};

/// A part that mlac may be unable to use. The model then still works without it.
template <class Part> struct Usable {
  std::optional<Part> part;
  std::string obstacle;
};

TextFiles readTextFiles(const Artifact &artifact) {
  TextFiles files = {artifact.folder() / kTextFolder, {}};
  for (const char *name : kTextFileNames)
    if (artifact.manifest().files.contains(textFile(name)))
      files.contents[name] = artifact.read(textFile(name));
  return files;
}

/// transformers also takes the added tokens that only tokenizer_config.json lists.
Tokenizer readTokenizer(const std::string &text, const std::string &origin, const Json &addedTokens) {
  Tokenizer tokenizer(text, origin);
  Json missing = Json::array();
  for (const Json &token : addedTokens)
    if (!tokenizer.idOf(token.at("content").get<std::string>()))
      missing.push_back(token);
  if (missing.empty())
    return tokenizer;
  std::sort(missing.begin(), missing.end(), [](const Json &a, const Json &b) { return a.at("id") < b.at("id"); });
  Json whole = parseJsonObject(text, origin);
  for (Json &token : missing)
    whole["added_tokens"].push_back(std::move(token));
  return {whole.dump(), concat(origin, " with the added tokens of ", kTokenizerConfigFile)};
}

/// Appends `mark` to the last text of the last message.
void markFinalMessage(OrderedJson &messages, std::string_view mark) {
  OrderedJson *text = nullptr;
  if (messages.is_array() && !messages.empty() && messages.back().contains("content"))
    text = &messages.back()["content"];
  if (text && text->is_array())
    for (OrderedJson &part : *text)
      if (part.contains("text"))
        text = &part["text"];
  if (!text || !text->is_string())
    throw jinja::Rejection("the final message has no text to continue");
  text->get_ref<std::string &>() += mark;
}

/// Cuts off whatever the template writes after the final message's text, such as an end token.
std::string renderUnfinished(const jinja::Template &chatTemplate, OrderedJson variables) {
  // The space at its end shows whether the template trims messages. If so, the text is trimmed too.
  constexpr std::string_view kMark = "MLAC_CONTINUES_HERE ";
  markFinalMessage(variables["messages"], kMark);
  std::string text = chatTemplate.render(variables);
  const size_t place = text.rfind(kMark.substr(0, kMark.size() - 1));
  if (place == std::string::npos)
    throw jinja::Rejection("the chat template leaves out the final message, so it cannot be continued");
  const bool trims = text.compare(place, kMark.size(), kMark) != 0;
  text.resize(place);
  if (trims)
    text.resize(text.find_last_not_of(" \t\r\n") + 1);
  return text;
}

} // namespace

struct ModelText::Parts {
  Parts(const TextFiles &files, std::string name, const std::vector<int> &configuredEndTokens);

  std::optional<int> idOfSpecial(const std::string &key) const;
  const FillTokens *fillTokens() const;
  const jinja::Template &templateFor(const Conversation &conversation) const;

  std::string name;
  TextSettings settings;
  Usable<Tokenizer> tokenizer;
  std::map<std::string, Usable<jinja::Template>> templates;
  std::vector<int> promptStart, endTokens;
};

ModelText::Parts::Parts(const TextFiles &files, std::string name, const std::vector<int> &configuredEndTokens)
    : name(std::move(name)), settings(TextSettings::read(files)) {
  if (const auto file = files.contents.find(kTokenizerFile); file != files.contents.end()) {
    try {
      tokenizer.part = readTokenizer(file->second, files.originOf(kTokenizerFile), settings.addedTokens);
    } catch (const Error &error) {
      parseJsonObject(file->second, files.originOf(kTokenizerFile)); // damage is an error, not an obstacle
      tokenizer.obstacle = error.what();
    }
  }
  for (const auto &[label, source] : settings.templates) {
    Usable<jinja::Template> &entry = templates[label];
    try {
      entry.part.emplace(source.text, source.origin);
    } catch (const Error &error) {
      entry.obstacle = error.what();
    }
  }

  if (tokenizer.part)
    promptStart.assign(tokenizer.part->prefix().begin(), tokenizer.part->prefix().end());
  if (const std::optional<int> bos = idOfSpecial("bos_token"); bos && settings.addsBos && promptStart.empty())
    promptStart = {*bos};

  for (const std::vector<int> &list :
       {configuredEndTokens, settings.endTokens, {idOfSpecial("eos_token").value_or(-1)}})
    for (const int token : list)
      if (token >= 0 && std::ranges::find(endTokens, token) == endTokens.end())
        endTokens.push_back(token);
}

std::optional<int> ModelText::Parts::idOfSpecial(const std::string &key) const {
  const auto found = settings.specialTokens.find(key);
  return tokenizer.part && found != settings.specialTokens.end() ? tokenizer.part->idOf(found->second) : std::nullopt;
}

const FillTokens *ModelText::Parts::fillTokens() const {
  for (const FillTokens &tokens : kFillTokens)
    if (std::ranges::all_of(tokens,
                            [&](std::string_view token) { return tokenizer.part && tokenizer.part->idOf(token); }))
      return &tokens;
  return nullptr;
}

const jinja::Template &ModelText::Parts::templateFor(const Conversation &conversation) const {
  if (templates.empty())
    fail(name, " has no chat template, so it can only continue a raw prompt. For a chat, download the model's ",
         kTokenizerConfigFile, " or put a ", kTemplateFile, " in the checkpoint, and compile it again");
  const auto found =
      templates.find(!conversation.tools.empty() && templates.contains("tool_use") ? "tool_use" : "default");
  if (found == templates.end())
    fail(name, " has chat templates, but none with the name \"default\"");
  const Usable<jinja::Template> &chosen = found->second;
  if (!chosen.part)
    fail(chosen.obstacle, ". Raw prompts and token ids still work");
  return *chosen.part;
}

ModelText::ModelText(const Artifact &artifact) {
  const std::string &recorded = artifact.manifest().model;
  parts = std::make_unique<Parts>(readTextFiles(artifact),
                                  recorded.empty() ? canonical(artifact.folder()).filename().string() : recorded,
                                  artifact.plan().endTokens);
}

ModelText::ModelText(const TextFiles &files) : parts(std::make_unique<Parts>(files, "", std::vector<int>())) {}
ModelText::~ModelText() = default;

const std::string &ModelText::name() const { return parts->name; }
const TextSettings &ModelText::settings() const { return parts->settings; }

std::vector<std::string> ModelText::obstacles() const {
  std::vector<std::string> all = {parts->tokenizer.obstacle};
  for (const auto &[label, entry] : parts->templates)
    all.push_back(entry.obstacle);
  std::erase(all, "");
  return all;
}

bool ModelText::hasTokenizer() const { return parts->tokenizer.part.has_value(); }

const Tokenizer &ModelText::tokenizer() const {
  const auto &[tokenizer, obstacle] = parts->tokenizer;
  if (tokenizer)
    return *tokenizer;
  if (!obstacle.empty())
    fail(obstacle, ". Token ids still work");
  fail(name(), " has no tokenizer, so it takes only token ids. For text, put a ", kTokenizerFile,
       " in the checkpoint and compile it again");
}

std::span<const int> ModelText::promptStart() const { return parts->promptStart; }

std::vector<int> ModelText::encodePrompt(std::string_view text) const {
  std::vector<int> tokens = tokenizer().encode(text);
  const std::vector<int> &start = parts->promptStart;
  if (std::ranges::mismatch(start, tokens).in1 != start.end())
    tokens.insert(tokens.begin(), start.begin(), start.end());
  return tokens;
}

bool ModelText::hasChatTemplate() const {
  const auto found = parts->templates.find("default");
  return found != parts->templates.end() && found->second.part;
}

std::string ModelText::renderChat(const Conversation &conversation) const {
  const jinja::Template &chatTemplate = parts->templateFor(conversation);
  OrderedJson variables = parts->settings.specialTokens;
  variables["documents"] = nullptr;
  if (conversation.variables.is_object())
    variables.update(conversation.variables);
  variables["messages"] = conversation.messages;
  variables["tools"] = conversation.tools;
  variables["add_generation_prompt"] = conversation.addGenerationPrompt && !conversation.continueFinalMessage;
  return conversation.continueFinalMessage ? renderUnfinished(chatTemplate, std::move(variables))
                                           : chatTemplate.render(variables);
}

std::vector<int> ModelText::encodeChat(const Conversation &conversation) const {
  const Tokenizer &encoder = tokenizer(); // first, since a missing tokenizer is the greater fault
  return encoder.encode(renderChat(conversation));
}

bool ModelText::canFillInTheMiddle() const { return parts->fillTokens() != nullptr; }

std::vector<int> ModelText::encodeFillInTheMiddle(std::string_view prefix, std::string_view suffix) const {
  tokenizer();
  const FillTokens *tokens = parts->fillTokens();
  if (!tokens)
    fail(name(), " has no fill-in-the-middle tokens, so it takes no suffix");
  return encodePrompt(concat((*tokens)[0], prefix, (*tokens)[1], suffix, (*tokens)[2]));
}

const std::vector<int> &ModelText::endTokens() const { return parts->endTokens; }
bool ModelText::isEndToken(int token) const { return std::ranges::find(endTokens(), token) != endTokens().end(); }
const SamplingOptions &ModelText::samplingDefaults() const { return parts->settings.sampling; }

} // namespace mlac
