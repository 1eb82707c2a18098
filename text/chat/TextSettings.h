// What a checkpoint's small JSON files say about text. They come in many spellings, and this is the one reader.
#pragma once

#include "support/Json.h"
#include "support/SamplingSettings.h"

#include <array>

namespace mlac {

constexpr const char *kTokenizerFile = "tokenizer.json", *kTokenizerConfigFile = "tokenizer_config.json",
                     *kSpecialTokensFile = "special_tokens_map.json", *kTemplateFile = "chat_template.jinja",
                     *kTemplateJsonFile = "chat_template.json", *kGenerationConfigFile = "generation_config.json",
                     *kTiktokenFile = "tiktoken.model";
constexpr std::array kTextFileNames = {kTokenizerFile,    kTokenizerConfigFile,  kSpecialTokensFile, kTemplateFile,
                                       kTemplateJsonFile, kGenerationConfigFile, kTiktokenFile};
/// The key by which the compiler names a built-in template, in `kTemplateJsonFile`.
constexpr const char *kChatFormatKey = "chat_format";

/// Those of `kTextFileNames` that a model has.
struct TextFiles {
  Path folder; ///< where they were read, for errors
  std::map<std::string, std::string> contents;

  std::string originOf(const std::string &name) const { return folder / name; }
};

struct TextSettings {
  struct TemplateSource {
    std::string text, origin;
  };

  std::map<std::string, std::string> specialTokens; ///< "bos_token" and the like, as templates see them
  std::vector<std::string> furtherSpecialTokens;    ///< which have no name
  bool addsBos = false;
  Json addedTokens = Json::array();                ///< in the form that tokenizer.json has for them
  std::map<std::string, TemplateSource> templates; ///< by name. A lone one is "default"
  std::string chatFormat;                          ///< its name, where the files give one
  std::vector<int> endTokens;
  SamplingSettings sampling;

  /// Refuses a damaged file. It does not look at tokenizer.json.
  static TextSettings read(const TextFiles &files);
};

/// A text file's contents without their byte-order mark. Refuses what is not UTF-8.
std::string_view checkedText(std::string_view contents, const std::string &origin);

} // namespace mlac
