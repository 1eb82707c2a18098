#include "server/openai/AnswerFormat.h"

#include "text/tokenizer/Utf8.h"

#include <cmath>
#include <ctime>
#include <random>

namespace mlac::serve {
namespace {

constexpr std::string_view kHexDigits = "0123456789abcdef";

std::string randomId() {
  thread_local std::mt19937_64 random((uint64_t{std::random_device()()} << 32) | std::random_device()());
  std::string id(32, '0');
  for (char &digit : id)
    digit = kHexDigits[random() % kHexDigits.size()];
  return id;
}

/// JSON has no infinity and no NaN. -9999 is OpenAI's value for a token that is too unlikely to tell.
float finite(float logprob) { return std::isfinite(logprob) ? std::max(logprob, -9999.0F) : -9999.0F; }

std::string nameById(int token) { return "token_id:" + std::to_string(token); }

Reply describeUsage(const Usage &usage) {
  return {{"prompt_tokens", usage.promptTokens},
          {"completion_tokens", usage.completionTokens},
          {"total_tokens", usage.promptTokens + usage.completionTokens},
          {"prompt_tokens_details", {{"cached_tokens", usage.cachedTokens}}}};
}

Reply describeStop(const Ending &ending) {
  if (const int *token = std::get_if<int>(&ending.stop))
    return *token;
  const std::string *text = std::get_if<std::string>(&ending.stop);
  return text ? Reply(*text) : Reply();
}

void addElement(Rope &elements, std::string_view json) { elements << (elements.empty() ? "" : ",") << json; }

void addList(Rope &json, std::string_view name, Rope &elements) {
  (json << "\"" << name << "\":[").splice(elements);
  json << "]";
}

void addPromptIds(Rope &json, const Prompt &prompt) {
  Rope ids;
  for (const int token : prompt.tokens)
    addElement(ids, std::to_string(token));
  addList(json << ",", "prompt_token_ids", ids);
}

} // namespace

AnswerFormat::AnswerFormat(const CompletionRequest &request, const ServedModel &model)
    : request(request), model(model), chats(request.endpoint == Endpoint::Chat) {
  const char *chatKind = request.streams ? "chat.completion.chunk" : "chat.completion";
  opening = serialise({{"id", (chats ? "chatcmpl-" : "cmpl-") + randomId()},
                       {"object", chats ? chatKind : "text_completion"},
                       {"created", std::time(nullptr)},
                       {"model", model.name}});
  opening.pop_back(); // its closing brace
}

void AnswerFormat::add(const Piece &piece, ChoiceDraft &draft) const {
  draft.isFirst |= piece.isFirst;
  draft.ending = piece.ending;
  if (!piece.text.empty()) {
    const std::string quoted = serialise(piece.text);
    draft.text << std::string_view(quoted).substr(1, quoted.size() - 2);
  }
  if (request.returnsTokenIds)
    for (const int token : piece.generated)
      addElement(draft.tokenIds, std::to_string(token));
  for (const ScoredToken &scored : piece.scored) {
    if (!chats)
      addCompletionLogprobs(scored, draft);
    else if (scored.logprobs)
      addElement(draft.tokens, serialise(chatLogprobs(scored.token, *scored.logprobs)));
  }
}

Rope AnswerFormat::describeChoice(int index, ChoiceDraft draft) const {
  Rope json;
  json << R"({"index":)" << std::to_string(index);
  if (!chats)
    json << R"(,"text":")";
  else
    json << (request.streams ? R"(,"delta":{"content":")" : R"(,"message":{"role":"assistant","content":")");
  json.splice(draft.text);
  json << "\"";
  if (chats)
    json << (request.streams ? "}" : R"(,"refusal":null})");

  const std::optional<Ending> &ending = draft.ending;
  json << R"(,"finish_reason":)" << (!ending ? "null" : ending->atLength ? R"("length")" : R"("stop")");
  json << R"(,"stop_reason":)" << (ending ? serialise(describeStop(*ending)) : "null");
  if (request.returnsTokenIds)
    addList(json << ",", "token_ids", draft.tokenIds);
  if (request.returnsTokenIds && !chats && draft.isFirst)
    addPromptIds(json, request.promptOf(index));

  json << R"(,"logprobs":)";
  if (!request.logprobs) {
    json << "null}";
  } else if (chats) {
    addList(json << "{", "content", draft.tokens);
    json << R"(,"refusal":null}})";
  } else {
    addList(json << "{", "tokens", draft.tokens);
    addList(json << ",", "token_logprobs", draft.logprobs);
    addList(json << ",", "top_logprobs", draft.topLogprobs);
    addList(json << ",", "text_offset", draft.offsets);
    json << "}}";
  }
  return json;
}

Rope AnswerFormat::whole(std::span<Rope> choices, const Usage &usage) const {
  return envelope(choices, &usage, /*withPrompt=*/chats);
}

Rope AnswerFormat::roleChunk(int index, const Usage &soFar) const {
  Rope choice = serialise({{"index", index},
                           {"delta", {{"role", "assistant"}, {"content", ""}}},
                           {"logprobs", nullptr},
                           {"finish_reason", nullptr}});
  return envelope({&choice, 1}, request.streamsRunningUsage ? &soFar : nullptr, /*withPrompt=*/true);
}

Rope AnswerFormat::chunk(int index, ChoiceDraft draft, const Usage &soFar) const {
  Rope choice = describeChoice(index, std::move(draft));
  return envelope({&choice, 1}, request.streamsRunningUsage ? &soFar : nullptr, /*withPrompt=*/false);
}

Rope AnswerFormat::usageChunk(const Usage &usage) const { return envelope({}, &usage, /*withPrompt=*/false); }

/// A chat has one prompt, whose ids go here and not into each choice.
Rope AnswerFormat::envelope(std::span<Rope> choices, const Usage *usage, bool withPrompt) const {
  Rope elements;
  for (Rope &choice : choices)
    (elements << (elements.empty() ? "" : ",")).splice(choice);
  Rope json = opening;
  addList(json << ",", "choices", elements);
  json << R"(,"usage":)" << (usage ? serialise(describeUsage(*usage)) : "null");
  if (withPrompt && request.returnsTokenIds)
    addPromptIds(json, request.prompts.front());
  json << "}";
  return json;
}

void AnswerFormat::addCompletionLogprobs(const ScoredToken &scored, ChoiceDraft &draft) const {
  const std::string name = nameOf(scored.token);
  Reply logprob;
  Reply top;
  if (scored.logprobs) {
    logprob = finite(scored.logprobs->chosen);
    for (const TokenLogprob &entry : scored.logprobs->top) {
      // Two tokens may have one text, and neither may take the other's entry.
      const std::string key = nameOf(entry.token);
      const bool isTaken = entry.token != scored.token && (key == name || top.contains(key));
      top[isTaken ? nameById(entry.token) : key] = finite(entry.logprob);
    }
    top[name] = logprob;
  }
  addElement(draft.tokens, serialise(name));
  addElement(draft.logprobs, serialise(logprob));
  addElement(draft.topLogprobs, serialise(top));
  addElement(draft.offsets, std::to_string(scored.offset));
}

Reply AnswerFormat::chatLogprobs(int token, const Logprobs &logprobs) const {
  Reply chosen = chatLogprob(token, logprobs.chosen);
  Reply &top = chosen["top_logprobs"] = Reply::array();
  for (const TokenLogprob &entry : logprobs.top)
    top.push_back(chatLogprob(entry.token, entry.logprob));
  return chosen;
}

Reply AnswerFormat::chatLogprob(int token, float logprob) const {
  const std::string_view bytes = bytesOf(token);
  return {{"token", nameOf(token)},
          {"logprob", finite(logprob)},
          {"bytes", bytes.empty() ? Reply() : Reply(std::vector<uint8_t>(bytes.begin(), bytes.end()))}};
}

std::string_view AnswerFormat::bytesOf(int token) const {
  return model.text.hasTokenizer() ? model.text.tokenizer().bytesOf(token) : "";
}

std::string AnswerFormat::nameOf(int token) const {
  const std::string_view bytes = bytesOf(token);
  if (bytes.empty() || request.namesTokensById)
    return nameById(token);
  if (!findInvalidUtf8(bytes))
    return std::string(bytes);
  // OpenAI's spelling of a part of a character: "bytes:\xf0\x9f".
  std::string name = "bytes:";
  for (const char byte : bytes)
    name += {'\\', 'x', kHexDigits[(byte >> 4) & 15], kHexDigits[byte & 15]};
  return name;
}

} // namespace mlac::serve
