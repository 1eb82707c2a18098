// What goes into the scheduler, and what comes back.
#pragma once

#include "runtime/cache/CacheManager.h"
#include "runtime/engine/Sampling.h"
#include "text/grammar/Constraint.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace mlac {

/// Token ids that never change. Copies share them, so a request's many jobs cost no more than one.
class TokenList {
public:
  TokenList(std::vector<int> ids = {}) : ids(std::make_shared<const std::vector<int>>(std::move(ids))) {}
  TokenList(std::initializer_list<int> ids) : TokenList(std::vector(ids)) {}

  const int *begin() const { return ids->data(); }
  const int *end() const { return begin() + size(); }
  size_t size() const { return ids->size(); }
  bool empty() const { return ids->empty(); }
  bool contains(int id) const { return std::find(begin(), end(), id) != end(); }

private:
  std::shared_ptr<const std::vector<int>> ids;
};

/// A sequence that stays in the cache between jobs. Each job computes only what follows the start that its prompt
/// shares with it. Its pages are its own, so whoever sizes the cache must count them.
struct KeptSequence {
  Lease lease;
  std::vector<int> tokens; ///< the lease holds the first of them
};

/// Receives one row of logits.
using LogitsSink = std::function<void(std::span<const float> row)>;

/// One sequence to generate or to score.
struct Job {
  TokenList prompt;  ///< at least one token
  int maxTokens = 0; ///< may be 0. With the prompt, it must fit the context
  SamplingOptions sampling = {};
  TokenList endTokens = {}; ///< each ends the job, and is delivered too
  /// Where set, each generated token or each prompt token comes with its logprob, and with this many top ones.
  std::optional<int> logprobs = {}, promptLogprobs = {};
  /// Sees each generated token but an end token, and returns true to make it the last. It runs on the engine's thread,
  /// so it must be quick, and it may outlive the ticket, so it must own what it uses.
  std::function<bool(int token)> stopsAfter = {};
  std::shared_ptr<Constraint> constraint = {}; ///< where set, it limits the generated tokens, and no other job has it
  std::string cacheSalt = {};                  ///< it shares prefixes only with jobs that have the same

  KeptSequence *kept = nullptr; ///< where set, it must last until the Finish
  /// The sequence goes on with these in place of the tokens that are chosen, as far as they reach.
  TokenList script = {};
  int scriptStride = 1; ///< a decode takes this many tokens, as if the script were a draft that always stands
  /// Where set, it gets the logits of each token from position `firstLogits` on, in order, on the engine's thread.
  /// It does not go with `promptLogprobs`, and the prompt's last row needs a `maxTokens` of at least 1.
  LogitsSink onLogits = {};
  int firstLogits = 0;
};

struct TokenLogprob {
  int token = 0;
  float logprob = 0;
};

/// The model's own distribution, before any temperature, penalty or bias.
struct Logprobs {
  float chosen = 0;              ///< if the token is among `top`, its entry there has the same bits
  std::vector<TokenLogprob> top; ///< the likeliest first; of equals, the lower id
};

enum class FinishReason : uint8_t {
  Length,   ///< it has `maxTokens` tokens
  EndToken, ///< its last token is one of `endTokens`
  Stopped,  ///< by `stopsAfter`
  Cancelled,
  Failed ///< its logits are not finite, or the device or `stopsAfter` threw
};

/// A job's events come in this order: with `promptLogprobs`, a PromptToken for each of the prompt's tokens but the
/// first; then a Token for each generated token; then one Finish, which arrives together with the last token.
struct Event {
  enum class Kind : uint8_t { PromptToken, Token, Finish };

  Kind kind = Kind::Token;
  int job = 0; ///< its index among the jobs that were submitted together

  int token = 0;
  Logprobs logprobs = {}; ///< where the job asked for them

  FinishReason reason = FinishReason::Length;
  int cachedTokens = 0;     ///< Finish: how many of the prompt's tokens came from the prefix cache
  std::string failure = {}; ///< Finish: the cause, if it failed
};

} // namespace mlac
