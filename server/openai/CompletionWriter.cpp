#include "server/openai/CompletionWriter.h"

#include "text/tokenizer/Utf8.h"

#include <cmath>
#include <ctime>

namespace mlac::serve {
namespace {

constexpr std::string_view kHexDigits = "0123456789abcdef";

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

const char *finishReasonOf(const Ending &ending) {
  return ending.atLength ? "length" : ending.madeCalls ? "tool_calls" : "stop";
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

/// For the inside of a string that is written in pieces.
void addEscaped(Rope &json, const std::string &text) {
  const std::string quoted = serialise(text);
  json << std::string_view(quoted).substr(1, quoted.size() - 2);
}

Rope serverEvent(Rope json) {
  Rope event;
  (event << "data: ").splice(json);
  event << "\n\n";
  return event;
}

/// Some pieces of a choice, already as the JSON that will be sent. A tree of values would take ten times the memory.
struct ChoiceDraft {
  bool isFirst = false;
  std::optional<Ending> ending;
  Rope text, reasoning; ///< without their quotes
  // The elements of lists. The last call lacks its end, and a chat has its logprobs in `tokens` alone.
  Rope calls, tokenIds, tokens, logprobs, topLogprobs, offsets;
};

/// A stream sends a choice's draft after each token, and a whole answer keeps it until its end.
class CompletionWriter : public AnswerWriter {
public:
  CompletionWriter(const CompletionRequest &request, const ServedModel &model);

  Rope add(int index, Piece piece) override;
  Rope close(const Usage &usage) override;
  Rope closeWith(const ApiError &error) override;

private:
  static constexpr std::string_view kCallEnd = R"("}})", kStreamEnd = "data: [DONE]\n\n";

  struct Progress {
    ChoiceDraft draft;
    int calls = 0;
    int64_t tokens = 0;
  };

  void addToDraft(const Piece &piece, Progress &progress) const;
  void addToCalls(const ChatEvent &event, Progress &progress) const;
  Rope describeMessage(ChoiceDraft &draft) const;
  Rope describeChoice(int index, ChoiceDraft draft) const;
  Rope chunk(Rope choice, const Usage &soFar, bool withPrompt) const;
  Rope envelope(std::span<Rope> choices, const Usage *usage, bool withPrompt) const;
  void addCompletionLogprobs(const ScoredToken &scored, ChoiceDraft &draft) const;
  Reply chatLogprobs(int token, const Logprobs &logprobs) const;
  Reply chatLogprob(int token, float logprob) const;
  std::string_view bytesOf(int token) const;
  std::string nameOf(int token) const;

  const CompletionRequest &request;
  const ServedModel &model;
  const bool chats;
  std::string opening; ///< what the answer and each chunk start with
  std::map<int, Progress> underWay;
  std::vector<Rope> finished; ///< of a whole answer
};

CompletionWriter::CompletionWriter(const CompletionRequest &request, const ServedModel &model)
    : request(request), model(model), chats(request.chats), finished(request.streams ? 0 : request.choices()) {
  const char *chatKind = request.streams ? "chat.completion.chunk" : "chat.completion";
  opening = serialise({{"id", randomId(chats ? "chatcmpl-" : "cmpl-")},
                       {"object", chats ? chatKind : "text_completion"},
                       {"created", std::time(nullptr)},
                       {"model", model.name}});
  opening.pop_back(); // its closing brace
}

Rope CompletionWriter::add(int index, Piece piece) {
  Progress &progress = underWay[index];
  addToDraft(piece, progress);
  if (!piece.ending && (!request.streams || piece.joinsNext))
    return {};

  const bool needsRole = chats && progress.draft.isFirst;
  const Usage soFar = {std::ssize(request.promptOf(index).tokens), piece.ending ? piece.ending->cachedTokens : 0,
                       progress.tokens};
  Rope choice = describeChoice(index, std::exchange(progress.draft, {}));
  if (piece.ending)
    underWay.erase(index);
  if (!request.streams) {
    finished[index] = std::move(choice);
    return {};
  }
  Rope events;
  if (needsRole)
    events = chunk(serialise({{"index", index},
                              {"delta", {{"role", "assistant"}, {"content", ""}}},
                              {"logprobs", nullptr},
                              {"finish_reason", nullptr}}),
                   {soFar.promptTokens, 0, 0}, /*withPrompt=*/true);
  events.splice(chunk(std::move(choice), soFar, /*withPrompt=*/false));
  return events;
}

Rope CompletionWriter::close(const Usage &usage) {
  if (!request.streams)
    return envelope(finished, &usage, /*withPrompt=*/chats);
  Rope events = request.streamsFinalUsage ? serverEvent(envelope({}, &usage, /*withPrompt=*/false)) : Rope();
  events << kStreamEnd;
  return events;
}

Rope CompletionWriter::closeWith(const ApiError &error) {
  Rope events = serverEvent(serialise(describeError(error)));
  events << kStreamEnd;
  return events;
}

void CompletionWriter::addToDraft(const Piece &piece, Progress &progress) const {
  ChoiceDraft &draft = progress.draft;
  draft.isFirst |= piece.isFirst;
  draft.ending = piece.ending;
  progress.tokens += std::ssize(piece.generated);
  for (const ChatEvent &event : piece.events) {
    if (event.kind == ChatEvent::Kind::Text || event.kind == ChatEvent::Kind::Reasoning)
      addEscaped(event.kind == ChatEvent::Kind::Text ? draft.text : draft.reasoning, event.text);
    else if (event.kind == ChatEvent::Kind::CallStart || event.kind == ChatEvent::Kind::Arguments)
      addToCalls(event, progress);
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

/// A call has one element in a chunk, however many of its events that takes in.
void CompletionWriter::addToCalls(const ChatEvent &event, Progress &progress) const {
  Rope &calls = progress.draft.calls;
  const bool starts = event.kind == ChatEvent::Kind::CallStart;
  if (starts || calls.empty()) {
    const int index = starts ? progress.calls++ : progress.calls - 1;
    if (!calls.empty())
      calls << kCallEnd << ",";
    calls << "{" << (request.streams ? concat(R"("index":)", index, ',') : "");
    if (starts)
      calls << R"("id":)" << serialise(callId(request, "call_", event.text, index)) << R"(,"type":"function",)";
    calls << R"("function":{)" << (starts ? concat(R"("name":)", serialise(event.text), ',') : "");
    calls << R"("arguments":")";
  }
  if (!starts)
    addEscaped(calls, event.text);
}

Rope CompletionWriter::describeMessage(ChoiceDraft &draft) const {
  Rope json = std::string(request.streams ? R"({"content":)" : R"({"role":"assistant","content":)");
  // Some clients take any string in a delta for the end of the reasoning.
  if (draft.text.empty() && (!draft.calls.empty() || (request.streams && !draft.reasoning.empty()))) {
    json << "null";
  } else {
    (json << "\"").splice(draft.text);
    json << "\"";
  }
  if (!draft.reasoning.empty()) {
    (json << R"(,"reasoning_content":")").splice(draft.reasoning);
    json << "\"";
  }
  if (!draft.calls.empty())
    addList(json << ",", "tool_calls", draft.calls << kCallEnd);
  json << (request.streams ? "}" : R"(,"refusal":null})");
  return json;
}

Rope CompletionWriter::describeChoice(int index, ChoiceDraft draft) const {
  Rope json;
  json << R"({"index":)" << std::to_string(index);
  if (chats) {
    (json << (request.streams ? R"(,"delta":)" : R"(,"message":)")).splice(describeMessage(draft));
  } else {
    (json << R"(,"text":")").splice(draft.text);
    json << "\"";
  }

  const std::optional<Ending> &ending = draft.ending;
  json << R"(,"finish_reason":)" << (ending ? serialise(finishReasonOf(*ending)) : "null");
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

Rope CompletionWriter::chunk(Rope choice, const Usage &soFar, bool withPrompt) const {
  return serverEvent(envelope({&choice, 1}, request.streamsRunningUsage ? &soFar : nullptr, withPrompt));
}

/// A chat has one prompt, whose ids go here and not into each choice.
Rope CompletionWriter::envelope(std::span<Rope> choices, const Usage *usage, bool withPrompt) const {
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

void CompletionWriter::addCompletionLogprobs(const ScoredToken &scored, ChoiceDraft &draft) const {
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

Reply CompletionWriter::chatLogprobs(int token, const Logprobs &logprobs) const {
  Reply chosen = chatLogprob(token, logprobs.chosen);
  Reply &top = chosen["top_logprobs"] = Reply::array();
  for (const TokenLogprob &entry : logprobs.top)
    top.push_back(chatLogprob(entry.token, entry.logprob));
  return chosen;
}

Reply CompletionWriter::chatLogprob(int token, float logprob) const {
  const std::string_view bytes = bytesOf(token);
  return {{"token", nameOf(token)},
          {"logprob", finite(logprob)},
          {"bytes", bytes.empty() ? Reply() : Reply(std::vector<uint8_t>(bytes.begin(), bytes.end()))}};
}

std::string_view CompletionWriter::bytesOf(int token) const {
  return model.text.hasTokenizer() ? model.text.tokenizer().bytesOf(token) : "";
}

std::string CompletionWriter::nameOf(int token) const {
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

} // namespace

std::unique_ptr<AnswerWriter> makeCompletionWriter(const CompletionRequest &request, const ServedModel &model) {
  return std::make_unique<CompletionWriter>(request, model);
}

} // namespace mlac::serve
