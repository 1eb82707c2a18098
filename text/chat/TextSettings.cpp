#include "text/chat/TextSettings.h"

#include "support/Error.h"
#include "support/PythonJson.h"
#include "text/tokenizer/Utf8.h"

#include <charconv>
#include <cmath>
#include <limits>

namespace mlac {
namespace {

constexpr int kMaxInteger = std::numeric_limits<int>::max();

/// One JSON file. A missing file is like an empty one, and a null like a missing key.
class SettingsFile {
public:
  SettingsFile(const TextFiles &files, const std::string &name) : origin(files.originOf(name)) {
    if (const auto found = files.contents.find(name); found != files.contents.end())
      values = parsePythonJsonObject(found->second, origin);
  }

  const Json &operator[](const std::string &key) const {
    static const Json none;
    const auto found = values.find(key);
    return found == values.end() ? none : *found;
  }

  [[noreturn]] void reject(const std::string &key, std::string_view expected) const {
    fail(origin, ": ", key, " is ", excerpt((*this)[key]), ", but it must be ", expected);
  }

  bool flag(const std::string &key) const {
    const Json &value = (*this)[key];
    if (!value.is_null() && !value.is_boolean() && value != 0 && value != 1)
      reject(key, "true or false");
    return value == true || value == 1;
  }

  double number(const std::string &key, double fallback) const {
    const Json &value = (*this)[key];
    if (value.is_null())
      return fallback;
    if (!value.is_number() || std::isnan(value.get<double>()) || std::abs(value.get<double>()) > kMaxInteger)
      reject(key, "a number of a sensible size");
    return value;
  }

  std::string origin;
  Json values = Json::object();
};

/// A token is a string, or an object that has one as its content.
void readSpecialTokens(const SettingsFile &file, std::map<std::string, std::string> &tokens) {
  for (const auto &[key, value] : file.values.items()) {
    if (!key.ends_with("_token") || value.is_null())
      continue;
    if (const Json content = value.is_object() ? value.value("content", Json()) : value; content.is_string())
      tokens[key] = content;
    else if (key == "bos_token" || key == "eos_token")
      file.reject(key, "a string, or an object with a \"content\"");
  }
}

void readFurtherSpecialTokens(const SettingsFile &file, std::vector<std::string> &tokens) {
  for (const char *key : {"additional_special_tokens", "extra_special_tokens", "added_tokens_decoder"})
    for (const Json &token : file[key])
      if (token.is_string())
        tokens.push_back(token);
      else if (token.is_object() && token.value("content", Json()).is_string() &&
               token.value("special", Json(key != std::string_view("added_tokens_decoder"))) == true)
        tokens.push_back(token["content"]);
}

Json readAddedTokens(const SettingsFile &config) {
  const std::string key = "added_tokens_decoder";
  Json tokens = Json::array();
  for (const auto &[number, token] : config[key].items()) {
    int id = 0;
    const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), id);
    if (error != std::errc() || *end != '\0' || !token.is_object() || !token.value("content", Json()).is_string())
      config.reject(key, "an object from ids to tokens that have a \"content\"");
    tokens.emplace_back(token)["id"] = id;
  }
  return tokens;
}

std::map<std::string, TextSettings::TemplateSource> templatesIn(const SettingsFile &file) {
  const std::string key = "chat_template";
  std::map<std::string, TextSettings::TemplateSource> templates;
  const auto add = [&](const Json &name, const Json &text) {
    if (!name.is_string() || !text.is_string())
      file.reject(key, R"(a string, or a list of objects with a "name" and a "template")");
    if (!text.get_ref<const std::string &>().empty())
      templates[name] = {text, concat(key, name == "default" ? "" : " " + excerpt(name), " in ", file.origin)};
  };
  if (file[key].is_array())
    for (const Json &entry : file[key])
      entry.is_object() ? add(entry.value("name", Json()), entry.value("template", Json())) : add(nullptr, nullptr);
  else if (file[key].is_object())
    for (const auto &[name, text] : file[key].items())
      add(name, text);
  else if (!file[key].is_null())
    add("default", file[key]);
  return templates;
}

std::map<std::string, TextSettings::TemplateSource> readTemplates(const TextFiles &files, const SettingsFile &config) {
  auto inConfig = templatesIn(config);
  auto inJson = templatesIn(SettingsFile(files, kTemplateJsonFile));
  const auto file = files.contents.find(kTemplateFile);
  if (file == files.contents.end())
    return inConfig.empty() ? std::move(inJson) : std::move(inConfig);

  const std::string origin = files.originOf(kTemplateFile);
  const std::string_view text = checkedText(file->second, origin);
  if (text.empty())
    fail(origin, " is empty. Download it again, or remove it");
  return {{"default", {std::string(text), origin}}};
}

std::vector<int> readEndTokens(const SettingsFile &generation) {
  const std::string key = "eos_token_id";
  std::vector<int> tokens;
  for (const Json &id : generation[key]) { // a lone value counts as a list of one
    if (!id.is_number() || id != std::floor(id.get<double>()) || id < -1 || id > kMaxInteger)
      generation.reject(key, "a token id or a list of them");
    tokens.push_back(id);
  }
  return tokens;
}

SamplingSettings readSampling(const SettingsFile &generation) {
  const auto real = [&](const char *key, double fallback) {
    return static_cast<float>(generation.number(key, fallback));
  };
  SamplingSettings options;
  options.temperature = generation.flag("do_sample") ? real("temperature", 1) : 0;
  options.topK = std::max(static_cast<int>(generation.number("top_k", 0)), 0); // some write -1 for all
  options.topP = real("top_p", 1);
  options.minP = real("min_p", 0);
  options.repetitionPenalty = real("repetition_penalty", 1);
  options.presencePenalty = real("presence_penalty", 0);
  options.frequencyPenalty = real("frequency_penalty", 0);
  if (options.temperature == 0) { // the filters are then unused, so a wrong one is no reason to refuse the model
    options.topP = std::clamp(options.topP, 0.0F, 1.0F);
    options.minP = std::clamp(options.minP, 0.0F, 1.0F);
  }
  try {
    options.check();
  } catch (const Error &error) {
    fail(generation.origin, ": ", error.what());
  }
  return options;
}

} // namespace

std::string_view checkedText(std::string_view contents, const std::string &origin) {
  if (contents.starts_with("\xff\xfe") || contents.starts_with("\xfe\xff"))
    fail(origin, " is in UTF-16; save it as UTF-8");
  if (const std::optional<size_t> offset = findInvalidUtf8(contents))
    fail(origin, " is not valid UTF-8 at byte ", *offset + 1, "; convert it, for example with iconv");
  return contents.substr(contents.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

TextSettings TextSettings::read(const TextFiles &files) {
  const SettingsFile config(files, kTokenizerConfigFile), tokenMap(files, kSpecialTokensFile),
      generation(files, kGenerationConfigFile);
  TextSettings settings;
  // As in transformers, the older map overrules only a config from before added_tokens_decoder.
  const bool mapRules = config["added_tokens_decoder"].is_null();
  readSpecialTokens(mapRules ? config : tokenMap, settings.specialTokens);
  readSpecialTokens(mapRules ? tokenMap : config, settings.specialTokens);
  for (const SettingsFile *file : {&config, &tokenMap})
    readFurtherSpecialTokens(*file, settings.furtherSpecialTokens);
  settings.addsBos = config.flag("add_bos_token");
  settings.addedTokens = readAddedTokens(config);
  settings.templates = readTemplates(files, config);
  if (const Json format = SettingsFile(files, kTemplateJsonFile)[kChatFormatKey]; format.is_string())
    settings.chatFormat = format;
  settings.endTokens = readEndTokens(generation);
  settings.sampling = readSampling(generation);
  return settings;
}

} // namespace mlac
