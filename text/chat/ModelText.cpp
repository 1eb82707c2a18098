#include "text/chat/ModelText.h"

#include "text/chat/BuiltInTemplates.h"
#include "text/chat/Paragraphs.h"
#include "text/chat/Scanning.h"
#include "text/chat/TemplateTraits.h"
#include "text/chat/TextSettings.h"
#include "text/jinja/Markers.h"
#include "text/tokenizer/Tiktoken.h"

#include <algorithm>
#include <functional>
#include <set>

namespace mlac {
namespace {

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

/// Puts the guide at the end of the first message, which it makes a system message if it is none.
void addToolGuide(OrderedJson &messages, const std::string &guide) {
  if (messages.empty() || messages.front().at("role") != "system")
    messages.insert(messages.begin(), OrderedJson({{"role", "system"}, {"content", ""}}));
  addParagraph(messages.front().at("content").get_ref<std::string &>(), guide);
}

/// Within the system message, the guide has authors of its own: its markers are real, and its tools' words are not.
std::vector<jinja::Source> sourcesIn(const OrderedJson &variables, const TracedText &guide) {
  std::vector<jinja::Source> sources = jinja::sourcesIn(variables);
  if (guide.text.empty())
    return sources;
  const std::string_view system = variables.at("messages").front().at("content").get_ref<const std::string &>();
  const size_t start = system.rfind(guide.text);
  std::erase_if(sources, [&](const jinja::Source &source) { return source.text.data() == system.data(); });
  sources.push_back({system.substr(0, start), Author::Other});
  sources.push_back({system.substr(start + guide.text.size()), Author::Other});
  for (const Passage &passage : guide.passages)
    sources.push_back({system.substr(start + passage.begin, passage.end - passage.begin), passage.author});
  return sources;
}

using Render = std::function<TracedText(const OrderedJson &variables)>;

/// Cuts off whatever the template writes after the final message's text, such as an end token.
TracedText renderUnfinished(const Render &render, OrderedJson variables) {
  // The space at its end shows whether the template trims messages. If so, the text is trimmed too.
  constexpr std::string_view kMark = "MLAC_CONTINUES_HERE ";
  markFinalMessage(variables["messages"], kMark);
  TracedText chat = render(variables);
  const std::string &text = chat.text;
  const size_t place = text.rfind(kMark.substr(0, kMark.size() - 1));
  if (place == std::string::npos)
    throw jinja::Rejection("the chat template leaves out the final message, so it cannot be continued");
  const bool trims = text.compare(place, kMark.size(), kMark) != 0;
  chat.truncate(place);
  if (trims)
    chat.truncate(text.find_last_not_of(" \t\r\n") + 1);
  return chat;
}

} // namespace

struct ModelText::Parts {
  Parts(const TextFiles &files, std::string name, const std::vector<int> &configuredEndTokens);

  void setUpChat(const ChatFormat *chosen);
  std::optional<int> idOfSpecial(const std::string &key) const;
  const FillTokens *fillTokens() const;
  const jinja::Template &templateFor(const Conversation &conversation) const;
  TracedText renderChat(const Conversation &conversation, bool traces) const;
  std::vector<bool> findMarkers(const Tokenizer &encoder) const;

  std::string name;
  TextSettings settings;
  Usable<Tokenizer> tokenizer;
  std::map<std::string, Usable<jinja::Template>> templates;
  std::vector<int> promptStart, endTokens;
  /// For each id, whether it is special or any template uses it.
  std::vector<bool> markers;

  const ChatFormat *format = nullptr;
  TemplateTraits traits;
  bool hasBuiltInTemplate = false, reasons = false;
  std::vector<int> answerMarkers;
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
  } else if (const auto ranks = files.contents.find(kTiktokenFile); ranks != files.contents.end()) {
    const std::string origin = files.originOf(kTiktokenFile);
    tokenizer.part.emplace(convertTiktoken(checkedText(ranks->second, origin), settings.addedTokens, origin), origin);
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

  setUpChat(settings.chatFormat.empty() ? nullptr : &ChatFormat::named(settings.chatFormat));
}

void ModelText::Parts::setUpChat(const ChatFormat *chosen) {
  if (const std::optional<std::string> builtIn = chosen ? builtInTemplate(*chosen) : std::nullopt;
      builtIn && (settings.templates.empty() || hasBuiltInTemplate)) {
    settings.templates["default"] = {*builtIn, concat("the built-in template of ", chosen->name)};
    hasBuiltInTemplate = true;
  }
  templates.clear();
  for (const auto &[label, source] : settings.templates) {
    Usable<jinja::Template> &entry = templates[label];
    try {
      entry.part.emplace(source.text, source.origin);
    } catch (const Error &error) {
      entry.obstacle = error.what();
    }
  }
  traits = {};
  for (const char *label : {"default", "tool_use"})
    if (const auto found = templates.find(label); found != templates.end() && found->second.part)
      traits = TemplateTraits::of(*found->second.part, settings.specialTokens);
  if (chosen || traits.format)
    format = chosen ? chosen : traits.format;
  reasons = format || traits.knowsReasoning || (tokenizer.part && tokenizer.part->idOf(kReasoningEnd));
  if (!tokenizer.part)
    return;

  markers = findMarkers(*tokenizer.part);
  const std::string spelt = concat(format ? format->allMarkers() : "", kReasoningBegin, kReasoningEnd);
  if (format)
    jinja::flagAddedTokens(markers, *tokenizer.part, spelt);
  answerMarkers = tokenizer.part->addedTokensIn(spelt);
}

std::vector<bool> ModelText::Parts::findMarkers(const Tokenizer &encoder) const {
  std::vector<bool> found(encoder.size());
  for (int id = 0; id < encoder.size(); ++id)
    found[id] = encoder.isSpecial(id);
  const auto flag = [&](std::string_view spelling) {
    if (const std::optional<int> id = encoder.idOf(spelling))
      found[*id] = true;
  };
  for (const auto &[key, spelling] : settings.specialTokens)
    flag(spelling);
  std::ranges::for_each(settings.furtherSpecialTokens, flag);
  for (const auto &[label, entry] : templates)
    if (entry.part)
      jinja::flagMarkers(found, encoder, *entry.part, settings.specialTokens);
  return found;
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

TracedText ModelText::Parts::renderChat(const Conversation &conversation, bool traces) const {
  const jinja::Template &chatTemplate = templateFor(conversation);
  JsonEntries entries(settings.specialTokens.begin(), settings.specialTokens.end());
  entries.emplace_back("documents", nullptr);
  appendEntries(entries, conversation.variables);
  entries.emplace_back("messages", conversation.messages);
  entries.emplace_back("tools", conversation.tools);
  entries.emplace_back("add_generation_prompt", conversation.addGenerationPrompt && !conversation.continueFinalMessage);
  OrderedJson variables = objectOf(std::move(entries));
  if (!conversation.toolGuide.text.empty())
    addToolGuide(variables["messages"], conversation.toolGuide.text);
  const Render render = [&](const OrderedJson &given) {
    return chatTemplate.trace(given, traces ? sourcesIn(given, conversation.toolGuide) : std::vector<jinja::Source>());
  };
  return conversation.continueFinalMessage ? renderUnfinished(render, std::move(variables)) : render(variables);
}

ModelText::ModelText(const TextFiles &files, std::string name, const std::vector<int> &endTokens)
    : parts(std::make_unique<Parts>(files, std::move(name), endTokens)) {}

ModelText::ModelText(const ModelText &original, const ChatOverrides &overrides) {
  auto changed = std::make_unique<Parts>(*original.parts);
  if (const std::string &path = overrides.templateFile; !path.empty()) {
    const std::string source(checkedText(readFile(path, jinja::kMaxSourceBytes), path));
    if (source.empty())
      fail(path, " is empty, but must hold a chat template");
    std::ignore = jinja::Template(source, path); // a fault in the user's own choice is no mere obstacle
    changed->settings.templates = {{"default", {source, path}}};
    changed->hasBuiltInTemplate = false;
  }
  if (!overrides.format.empty() || !overrides.templateFile.empty())
    changed->setUpChat(overrides.format.empty() ? nullptr : &ChatFormat::named(overrides.format));
  parts = std::move(changed);
}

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
  return withPromptStart(tokenizer().encode(text));
}

std::vector<int> ModelText::withPromptStart(std::vector<int> tokens) const {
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
  return parts->renderChat(conversation, /*traces=*/false).text;
}

TracedText ModelText::traceChat(const Conversation &conversation) const {
  return parts->renderChat(conversation, /*traces=*/!conversation.parseMarkers);
}

std::vector<int> ModelText::encodeTraced(const TracedText &chat, EncodingCache::Scope known) const {
  const Tokenizer &encoder = tokenizer();
  std::vector<std::string_view> guarded;
  for (const Passage &passage : chat.passages)
    if (passage.author == Author::Other)
      guarded.push_back(std::string_view(chat.text).substr(passage.begin, passage.end - passage.begin));
  // The conversation's own roles and variables may have led the template to further markers.
  std::vector<bool> markers = parts->markers;
  std::set<int> further;
  for (const int id : guarded.empty() ? std::vector<int>() : jinja::markersIn(chat, encoder))
    if (!markers[id]) {
      markers[id] = true;
      further.insert(id);
    }
  // Those may change the tokens of any stretch.
  known.name.insert(0, ":");
  for (const int id : further)
    known.name.insert(0, concat(id, ' '));
  return encoder.encode(chat.text, MarkerGuard(markers, guarded), known);
}

std::vector<int> ModelText::encodeChat(const Conversation &conversation) const {
  tokenizer(); // first, since a missing tokenizer is the greater fault
  return encodeTraced(traceChat(conversation));
}

const ChatFormat &ModelText::chatFormat() const {
  return parts->format ? *parts->format : ChatFormat::named("qwen-hermes");
}
bool ModelText::knowsChatFormat() const { return parts->format != nullptr; }
const TemplateTraits &ModelText::templateTraits() const { return parts->traits; }
const std::vector<int> &ModelText::answerMarkers() const { return parts->answerMarkers; }

Reasoning ModelText::reasoningAfter(const TracedText &prompt) const {
  if (!parts->reasons)
    return Reasoning::None;
  // The marker counts at the prompt's end, or in an answer that is continued. In anyone else's words it is text.
  std::string_view tail = prompt.text;
  bool continues = false;
  for (const Passage &passage : prompt.passages) {
    if (passage.author == Author::Other)
      tail = std::string_view(prompt.text).substr(passage.end);
    continues = passage.author == Author::Assistant && passage.end == prompt.text.size();
  }
  const size_t place = tail.rfind(kReasoningBegin);
  if (place == std::string_view::npos)
    return Reasoning::Optional;
  tail.remove_prefix(place + kReasoningBegin.size());
  const size_t end = continues ? tail.find(kReasoningEnd) : tail.find_first_not_of(kWhiteSpace);
  return end == std::string_view::npos ? Reasoning::Open : Reasoning::Optional;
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
const SamplingSettings &ModelText::samplingDefaults() const { return parts->settings.sampling; }

} // namespace mlac
