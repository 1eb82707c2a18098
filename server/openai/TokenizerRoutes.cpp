#include "server/openai/TokenizerRoutes.h"

#include "server/openai/Messages.h"
#include "server/openai/Prompts.h"
#include "server/openai/Unsupported.h"
#include "support/PythonJson.h"
#include "text/chat/TextSettings.h"
#include "text/tokenizer/Utf8.h"

namespace mlac::serve {
namespace {

/// A token in a reply can take a hundred times the memory that it took in the request.
void checkCount(const std::string &field, size_t tokens) {
  constexpr size_t kMaxTokens = 1 << 21;
  if (tokens > kMaxTokens)
    refuseField(field, "has ", tokens, " tokens, more than the limit of ", kMaxTokens, "; send it in parts");
}

template <class Write> void addList(Rope &json, std::span<const int> tokens, const Write &write) {
  json << "[";
  for (const char *separator = ""; const int token : tokens)
    json << std::exchange(separator, ",") << write(token);
  json << "]";
}

} // namespace

Rope tokenize(const Fields &body, const ServedModel &model) {
  refuseUnsupported(body);
  const Tokenizer &tokenizer = model.text.tokenizer();
  const std::optional<std::string_view> prompt = body.text("prompt");
  if (prompt.has_value() == (body.find("messages") != nullptr))
    body.refuse("prompt", "or `messages` is required, but not both");
  const std::vector<int> tokens = prompt ? encodeText(*prompt, body, model) : readChat(body, model).encode();
  checkCount(prompt ? "prompt" : "messages", tokens.size());
  const bool spells = body.flag("return_token_strs").value_or(false);
  Rope json = concat(R"({"count":)", tokens.size(), R"(,"max_model_len":)", model.context, R"(,"tokens":)");
  addList(json, tokens, [](int token) { return std::to_string(token); });
  json << R"(,"token_strs":)";
  if (spells)
    addList(json, tokens, [&](int token) { return serialise(tokenizer.spellingOf(token)); });
  json << (spells ? "}" : "null}");
  return json;
}

Rope detokenize(const Fields &body, const ServedModel &model) {
  const Tokenizer &tokenizer = model.text.tokenizer();
  const std::vector<int> tokens =
      readTokenIds(body.require("tokens"), "tokens", std::max(model.vocabulary, tokenizer.size()));
  checkCount("tokens", tokens.size());
  const bool skipsSpecials = body.flag("skip_special_tokens").value_or(false);
  // A token may have hundreds of bytes, so the text is written in pieces, and is never in memory twice.
  constexpr size_t kPieceBytes = 4096;
  Rope json = std::string(R"({"prompt":")");
  std::string bytes;
  const auto writeAllBut = [&](size_t kept) {
    const std::string quoted = serialise(repairUtf8(std::string_view(bytes).substr(0, bytes.size() - kept)));
    json << std::string_view(quoted).substr(1, quoted.size() - 2);
    bytes.erase(0, bytes.size() - kept);
  };
  for (const int token : tokens) {
    if (!skipsSpecials || !tokenizer.isSpecial(token))
      bytes += tokenizer.bytesOf(token);
    if (bytes.size() >= kPieceBytes)
      writeAllBut(unfinishedUtf8(bytes));
  }
  writeAllBut(0);
  json << R"("})";
  return json;
}

Reply describeTokenizer(const Artifact &artifact, const ModelText &text) {
  Json info = Json::object();
  if (const std::string file = textFile(kTokenizerConfigFile); artifact.manifest().files.contains(file))
    info = parsePythonJsonObject(artifact.read(file), file);
  // lm-evaluation-harness takes a server without the key `eos_token` for one without a tokenizer.
  for (const char *key : {"bos_token", "eos_token", "chat_template"})
    info[key] = nullptr;
  const TextSettings &settings = text.settings();
  for (const auto &[key, token] : settings.specialTokens)
    info[key] = token;
  if (info["eos_token"].is_null() && text.hasTokenizer() && !text.endTokens().empty())
    info["eos_token"] = text.tokenizer().bytesOf(text.endTokens().front());
  if (const auto found = settings.templates.find("default"); found != settings.templates.end())
    info["chat_template"] = found->second.text;
  return info;
}

} // namespace mlac::serve
