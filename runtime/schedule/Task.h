#pragma once

#include "runtime/cache/CacheManager.h"
#include "runtime/draft/Drafter.h"
#include "runtime/schedule/Mailbox.h"

#include <list>

namespace mlac {

struct Submission;

/// A job, and how far it has come.
struct Task {
  Task(Job job, int index, std::shared_ptr<Mailbox> mailbox)
      : job(std::move(job)), index(index), mailbox(std::move(mailbox)),
        promptLength(static_cast<int>(this->job.prompt.size())), nextLogits(this->job.firstLogits) {}

  /// Thousands may wait with one prompt, so only a task that runs has a copy of it, and only one that has run a
  /// sampler.
  void unpack() {
    tokens.insert(tokens.begin(), job.prompt.begin(), job.prompt.end());
    lease.salt = job.cacheSalt;
  }
  void pack() { tokens = std::vector(tokens.begin() + promptLength, tokens.end()); }
  Sampler &sampler() {
    return madeSampler ? *madeSampler : madeSampler.emplace(job.sampling, job.prompt, job.constraint);
  }

  int size() const { return promptLength + generated; }
  int length() const { return lease.sequence.length; }

  /// Scoring runs all of the prompt but its last token, whose logits belong to the first generated token.
  bool isScoring() const { return job.promptLogprobs && scored < promptLength - 1; }
  bool isComplete() const { return !isScoring() && generated == job.maxTokens; }
  /// The tokens that are known and have yet to run.
  int pending() const { return (isScoring() ? promptLength - 1 : size()) - length(); }
  bool isDecoding() const { return !isScoring() && pending() == 1; }
  /// Whether each token of its next chunk needs logits.
  bool wantsAllRows() const { return isScoring() || (job.onLogits && length() >= nextLogits && pending() > 1); }
  /// A chunk has logits for all of its tokens or for its last at most, so it ends where the first kind begins.
  int longestChunk() const {
    return job.onLogits && length() < nextLogits && nextLogits < size() - 1 ? nextLogits - length() : pending();
  }
  /// The tokens whose logits it does not need, so that cached rows will do for them.
  int reusable() const { return isScoring() ? scored : std::min(size() - 1, job.onLogits ? nextLogits : size()); }
  std::span<const int> shareable() const { return std::span(tokens).first(reusable()); }

  Job job;
  int index;
  std::shared_ptr<Mailbox> mailbox;
  Submission *submission = nullptr;
  std::optional<Sampler> madeSampler;
  std::vector<int> tokens; ///< the prompt, unless it is packed, and then the generated ones
  int promptLength, generated = 0;
  int nextLogits; ///< the position of the next row for `onLogits`

  Lease lease;
  int scored = 0;       ///< PromptToken events so far
  int cachedTokens = 0; ///< of the prompt, found before any preemption
  bool wasPreempted = false, isFinished = false;
  int stepTokens = 0;      ///< its share of the step at hand
  std::vector<int> draft;  ///< where that has guesses: its last token, and then those
  std::vector<Draw> draws; ///< for the step's last rows, each of which chooses a token
  std::unique_ptr<DraftMemory> draftMemory;
};

/// The tasks that were submitted together. It is among submissions that places, pages and steps are shared.
struct Submission {
  int64_t number = 0;     ///< its place in the line for places and pages
  int64_t promptTurn = 0; ///< its place in the line for the steps' tokens
  int running = 0;
  std::list<Task> waiting;
};

} // namespace mlac
