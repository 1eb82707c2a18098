#include "server/generation/Choice.h"

#include "server/ApiError.h"
#include "text/tokenizer/Utf8.h"

#include <algorithm>

namespace mlac::serve {
namespace {

int64_t countCharacters(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, isContinuationByte);
}

std::string_view visibleBytes(const Tokenizer &tokenizer, int token, bool skipsSpecials) {
  return skipsSpecials && tokenizer.isSpecial(token) ? "" : tokenizer.bytesOf(token);
}

/// Where each token begins in `text`. One that the text does not spell out, such as an added BOS, has no width.
std::vector<int64_t> findOffsets(std::span<const int> tokens, std::string_view text, const Tokenizer &tokenizer) {
  const int64_t length = countCharacters(text);
  CharacterCounter characters;
  std::vector<int64_t> offsets;
  for (const int token : tokens) {
    const bool wasAdded = offsets.empty() && !text.starts_with(tokenizer.bytesOf(token));
    offsets.push_back(std::min(characters.advance(visibleBytes(tokenizer, token, wasAdded)), length));
  }
  return offsets;
}

std::vector<int> endTokensOf(const GenerationRequest &request, const ServedModel &model) {
  std::vector<int> tokens = request.stopTokens;
  if (!request.ignoresEos)
    std::ranges::copy(model.endTokens(), std::back_inserter(tokens));
  return tokens;
}

bool hasMarkers(const AnswerSyntax &syntax) { return syntax.calls || syntax.reasoning != Reasoning::None; }

} // namespace

int64_t CharacterCounter::advance(std::string_view bytes) {
  const int64_t offset = !unfinished.empty() && !bytes.empty() && !isContinuationByte(bytes.front()) ? total() : whole;
  unfinished += bytes;
  const size_t settled = unfinished.size() - unfinishedUtf8(unfinished);
  whole += countCharacters(repairUtf8(std::string_view(unfinished).substr(0, settled)));
  unfinished.erase(0, settled);
  return offset;
}

ChoiceRules::ChoiceRules(const GenerationRequest &request, AnswerSyntax syntax, const ServedModel &model)
    : request(request), syntax(std::move(syntax)), model(model), endTokens(endTokensOf(request, model)),
      emptyText(model.text, request.stops,
                request.skipsSpecials ? Tokenizer::Specials::Skip : Tokenizer::Specials::Keep,
                hasMarkers(request.syntax) ? model.text.answerMarkers() : std::vector<int>()) {}

std::vector<Job> ChoiceRules::jobs(const Grammar *grammar) const {
  Job job;
  job.sampling = request.sampling;
  job.endTokens = endTokens;
  job.logprobs = request.logprobs;
  job.promptLogprobs = request.echo ? request.logprobs : std::nullopt;
  job.cacheSalt = request.cacheSalt;
  // The engine follows the text too, so that it takes no step past a stop string or the only call.
  if (syntax.endsAfterCall)
    job.stopsAfter = [text = Detokeniser(emptyText), parser = AnswerParser(syntax)](int token) mutable {
      parser.push(text.push(token));
      return text.stopped() || parser.hasEnded();
    };
  else if (!request.stops.empty())
    job.stopsAfter = [text = Detokeniser(emptyText)](int token) mutable {
      text.push(token);
      return text.stopped();
    };

  std::vector<Job> all;
  all.reserve(request.choices());
  for (const Prompt &prompt : request.prompts) {
    job.prompt = prompt.tokens;
    job.maxTokens = std::min(request.maxTokens, model.context - static_cast<int>(prompt.tokens.size()));
    for (int choice = 0; choice < request.choicesPerPrompt; ++choice) {
      if (request.sampling.seed)
        job.sampling.seed = *request.sampling.seed + choice;
      job.constraint = grammar ? grammar->start() : nullptr;
      all.push_back(job);
    }
  }
  return all;
}

Choice::Choice(const ChoiceRules &rules, int index)
    : request(rules.request), model(rules.model), endTokens(rules.endTokens), prompt(request.promptOf(index)),
      stream(rules.emptyText), parser(rules.syntax) {
  piece.isFirst = true;
  if (request.echo)
    echoPrompt();
}

void Choice::echoPrompt() {
  std::string text;
  if (model.text.hasTokenizer())
    text = prompt.text ? *prompt.text : model.text.tokenizer().decode(prompt.tokens);
  echoedCharacters = countCharacters(text);
  addEvent(piece.events, {ChatEvent::Kind::Text, text});
  if (!request.logprobs)
    return;
  promptOffsets = model.text.hasTokenizer() ? findOffsets(prompt.tokens, text, model.text.tokenizer())
                                            : std::vector<int64_t>(prompt.tokens.size());
  piece.scored.push_back({prompt.tokens.front(), promptOffsets.front(), std::nullopt});
}

Piece Choice::add(Event event) {
  switch (event.kind) {
  case Event::Kind::PromptToken:
    piece.scored.push_back({event.token, promptOffsets.at(++scoredPromptTokens), std::move(event.logprobs)});
    break;
  case Event::Kind::Token:
    addToken(std::move(event));
    break;
  case Event::Kind::Finish:
    finish(event);
    break;
  }
  return std::exchange(piece, {});
}

void Choice::addToken(Event event) {
  ++generated;
  lastToken = event.token;
  piece.generated.push_back(event.token);
  std::string_view bytes;
  if (request.includesStop || !endTokens.contains(event.token)) {
    bytes = stream.bytesOf(event.token);
    addEvents(parser.push(stream.push(event.token)));
  }
  if (request.logprobs)
    piece.scored.push_back({event.token, echoedCharacters + characters.advance(bytes), std::move(event.logprobs)});
}

void Choice::addEvents(std::vector<ChatEvent> events) {
  for (ChatEvent &event : events) {
    madeCalls |= event.kind == ChatEvent::Kind::CallEnd;
    addEvent(piece.events, std::move(event));
  }
}

void Choice::finish(const Event &event) {
  if (event.reason == FinishReason::Failed)
    throw ApiError(Status::InternalError, "the model failed: " + event.failure);
  if (event.reason == FinishReason::Cancelled)
    throw ApiError(Status::Unavailable, "the request was cancelled");
  addEvents(parser.push(stream.finish()));
  Ending &ending = piece.ending.emplace(Ending{false, {}, event.cachedTokens});
  if (const std::optional<size_t> stop = stream.stop()) {
    ending.stop = request.stops[*stop];
    addEvents(parser.push(request.includesStop ? request.stops[*stop] : ""));
  } else if (event.reason != FinishReason::EndToken) {
    ending.atLength = !parser.hasEnded();
  } else if (std::ranges::find(request.stopTokens, lastToken) != request.stopTokens.end()) {
    ending.stop = lastToken;
  }
  addEvents(parser.finish(/*wasCut=*/ending.atLength || !std::holds_alternative<std::monostate>(ending.stop)));
  ending.madeCalls = madeCalls;
}

} // namespace mlac::serve
