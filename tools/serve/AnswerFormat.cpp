#include "tools/serve/AnswerFormat.h"

#include "runtime/text/Utf8.h"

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

} // namespace

AnswerFormat::AnswerFormat(const CompletionRequest &request, const ServedModel &model)
    : request(request), model(model), chats(request.endpoint == Endpoint::Chat),
      id((chats ? "chatcmpl-" : "cmpl-") + randomId()), created(std::time(nullptr)) {}

Reply AnswerFormat::whole(std::span<const Piece> pieces, const Usage &usage) const {
  Reply choices = Reply::array();
  for (int index = 0; index < std::ssize(pieces); ++index)
    choices.push_back(describeChoice(index, pieces[index]));
  Reply reply = envelope(std::move(choices));
  reply["usage"] = describeUsage(usage);
  if (chats && request.returnsTokenIds)
    reply["prompt_token_ids"] = request.promptOf(0).tokens;
  return reply;
}

Reply AnswerFormat::roleChunk(int index, const Usage &soFar) const {
  Reply reply = streamed({{"index", index},
                          {"delta", {{"role", "assistant"}, {"content", ""}}},
                          {"logprobs", nullptr},
                          {"finish_reason", nullptr}},
                         soFar);
  if (request.returnsTokenIds)
    reply["prompt_token_ids"] = request.promptOf(index).tokens;
  return reply;
}

Reply AnswerFormat::chunk(int index, const Piece &piece, const Usage &soFar) const {
  return streamed(describeChoice(index, piece), soFar);
}

Reply AnswerFormat::usageChunk(const Usage &usage) const {
  Reply reply = envelope(Reply::array());
  reply["usage"] = describeUsage(usage);
  return reply;
}

Reply AnswerFormat::envelope(Reply choices) const {
  const char *chatKind = request.streams ? "chat.completion.chunk" : "chat.completion";
  // `usage` is here from the start because a key that is added later may copy all the others.
  Reply reply = {{"id", id},           {"object", chats ? chatKind : "text_completion"},
                 {"created", created}, {"model", model.name},
                 {"choices", nullptr}, {"usage", nullptr}};
  reply["choices"] = std::move(choices);
  return reply;
}

Reply AnswerFormat::streamed(Reply choice, const Usage &soFar) const {
  Reply reply = envelope(Reply::array());
  reply["choices"].push_back(std::move(choice));
  if (request.streamsRunningUsage)
    reply["usage"] = describeUsage(soFar);
  return reply;
}

Reply AnswerFormat::describeChoice(int index, const Piece &piece) const {
  Reply choice = {{"index", index}};
  if (!chats)
    choice["text"] = piece.text;
  else if (request.streams)
    choice["delta"] = {{"content", piece.text}};
  else
    choice["message"] = {{"role", "assistant"}, {"content", piece.text}, {"refusal", nullptr}};
  choice["finish_reason"] = piece.ending ? Reply(piece.ending->atLength ? "length" : "stop") : Reply();
  choice["stop_reason"] = piece.ending ? describeStop(*piece.ending) : Reply();
  if (request.returnsTokenIds)
    choice["token_ids"] = piece.generated;
  if (request.returnsTokenIds && !chats && piece.isFirst)
    choice["prompt_token_ids"] = request.promptOf(index).tokens;
  choice["logprobs"] = nullptr;
  if (request.logprobs)
    choice["logprobs"] = chats ? chatLogprobs(piece.scored) : completionLogprobs(piece.scored);
  return choice;
}

Reply AnswerFormat::completionLogprobs(std::span<const ScoredToken> tokens) const {
  Reply::array_t names, chosen, tops, offsets;
  for (const ScoredToken &scored : tokens) {
    const std::string name = nameOf(scored.token);
    names.emplace_back(name);
    offsets.emplace_back(scored.offset);
    Reply &logprob = chosen.emplace_back(), &top = tops.emplace_back();
    if (!scored.logprobs)
      continue;
    logprob = finite(scored.logprobs->chosen);
    for (const TokenLogprob &entry : scored.logprobs->top) {
      // Two tokens may have one text, and neither may take the other's entry.
      const std::string key = nameOf(entry.token);
      const bool isTaken = entry.token != scored.token && (key == name || top.contains(key));
      top[isTaken ? nameById(entry.token) : key] = finite(entry.logprob);
    }
    top[name] = logprob;
  }
  return {{"tokens", std::move(names)},
          {"token_logprobs", std::move(chosen)},
          {"top_logprobs", std::move(tops)},
          {"text_offset", std::move(offsets)}};
}

Reply AnswerFormat::chatLogprobs(std::span<const ScoredToken> tokens) const {
  Reply::array_t content;
  for (const ScoredToken &scored : tokens) {
    if (!scored.logprobs)
      continue;
    Reply &top = content.emplace_back(chatLogprob(scored.token, scored.logprobs->chosen))["top_logprobs"];
    top = Reply::array();
    for (const TokenLogprob &entry : scored.logprobs->top)
      top.push_back(chatLogprob(entry.token, entry.logprob));
  }
  return {{"content", std::move(content)}, {"refusal", nullptr}};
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
