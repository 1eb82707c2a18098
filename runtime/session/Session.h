#pragma once

#include "runtime/schedule/Runner.h"
#include "text/chat/ModelText.h"

namespace mlac {

struct AnswerOptions {
  int maxTokens = 0;
  SamplingOptions sampling = {};
  std::vector<std::string> stops = {};
  bool ignoresEndTokens = false;
};

struct Answer {
  enum class End : uint8_t { Length, EndToken, StopString, Cancelled };

  std::vector<int> tokens;
  std::string text;     ///< all the pieces that were handed over. Empty without a tokenizer
  std::string heldBack; ///< of one that was cancelled: what might have begun a stop string
  int cachedTokens = 0; ///< of the prompt
  End end = End::Length;
};

/// One sequence on a runner. Each call names all of its tokens, and computes only what follows the start that they
/// share with those of the last. It is for one thread at a time.
class Session {
public:
  /// Gets each token, and the text that has become certain. Returns false to cancel.
  using TokenListener = std::function<bool(int token, const std::string &piece)>;

  /// What a session with this context needs of its runner.
  static Workload workloadFor(int context, int outputs) { return {1, context, context, outputs, kRewindTokens}; }
  /// Enough for a long talk, where the model's own limit could take more memory than its weights.
  static int chatContextFor(const Plan &plan);

  /// The runner holds `workload` for it.
  Session(Runner &runner, const ModelText &text, const Workload &workload) : runner(runner), text(text) {
    kept.lease.rewindTokens = workload.rewindTokens;
    runner.track(kept);
  }
  Session(const Session &) = delete;
  Session &operator=(const Session &) = delete;
  ~Session() { runner.untrack(kept); }

  void reset() { runner.shorten(kept, 0); }
  /// The last token of the answer is never fed back, so it needs no room in the context.
  Answer answer(std::span<const int> prompt, const AnswerOptions &options, const TokenListener &listener);
  /// Hands over the logits of the last `rows` tokens, perhaps on the thread of another of the runner's callers.
  void score(std::span<const int> tokens, int rows, const LogitsSink &sink);

private:
  /// A template may write the last answer in another way than the model did, and the end of a window must survive that.
  static constexpr int kRewindTokens = 512;

  Runner &runner;
  const ModelText &text;
  KeptSequence kept;
};

} // namespace mlac
