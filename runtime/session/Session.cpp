#include "runtime/session/Session.h"

#include "text/chat/Detokeniser.h"

namespace mlac {

int Session::chatContextFor(const Plan &plan) {
  constexpr int64_t kCacheBytes = kGiB, kLeast = 2048, kMost = 32768;
  return std::min(plan.maxContext, static_cast<int>(std::clamp(plan.cacheTokensIn(kCacheBytes), kLeast, kMost)));
}

Answer Session::answer(std::span<const int> prompt, const AnswerOptions &options, const TokenListener &listener) {
  using enum Answer::End;
  Detokeniser detokeniser(text, options.stops, Tokenizer::Specials::Skip);
  const TokenList endTokens = options.ignoresEndTokens ? std::vector<int>() : text.endTokens();
  Answer made;
  const auto take = [&](const Event &event) {
    if (event.kind == Event::Kind::Finish) {
      made.cachedTokens = event.cachedTokens;
      return true;
    }
    made.tokens.push_back(event.token);
    const bool isEndToken = endTokens.contains(event.token);
    std::string piece = isEndToken ? "" : detokeniser.push(event.token);
    const bool isLast = isEndToken || detokeniser.stopped() || std::ssize(made.tokens) == options.maxTokens;
    if (isLast) {
      piece += detokeniser.finish();
      made.end = detokeniser.stopped() ? StopString : isEndToken ? EndToken : Length;
    }
    made.text += piece;
    if (!listener(event.token, piece) && !isLast) {
      made.end = Cancelled;
      made.heldBack = detokeniser.finish();
    }
    return made.end == Length;
  };
  runner.run({{.prompt = std::vector(prompt.begin(), prompt.end()),
               .maxTokens = options.maxTokens,
               .sampling = options.sampling,
               .endTokens = endTokens,
               .kept = &kept}},
             take);
  return made;
}

void Session::score(std::span<const int> tokens, int rows, const LogitsSink &sink) {
  runner.run({{.prompt = std::vector(tokens.begin(), tokens.end()),
               .maxTokens = 1,
               .kept = &kept,
               .onLogits = sink,
               .firstLogits = static_cast<int>(tokens.size()) - rows}});
}

} // namespace mlac
