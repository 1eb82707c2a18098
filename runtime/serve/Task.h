#pragma once

#include "runtime/serve/Mailbox.h"
#include "runtime/serve/PageCache.h"

namespace mlac {

/// A job, and how far it has come.
struct Task {
  Task(Job job, int index, std::shared_ptr<Mailbox> mailbox)
      : job(std::move(job)), index(index), mailbox(std::move(mailbox)), sampler(this->job.sampling, this->job.prompt),
        tokens(std::move(this->job.prompt)), promptLength(size()) {}

  int size() const { return static_cast<int>(tokens.size()); }
  int generated() const { return size() - promptLength; }
  int length() const { return lease.sequence.length; }

  /// Scoring runs all of the prompt but its last token, whose logits belong to the first generated token.
  bool isScoring() const { return job.promptLogprobs && scored < promptLength - 1; }
  bool isComplete() const { return !isScoring() && generated() == job.maxTokens; }
  /// The tokens that are known and have yet to run.
  int pending() const { return (isScoring() ? promptLength - 1 : size()) - length(); }
  bool isDecoding() const { return !isScoring() && pending() == 1; }
  /// The tokens whose logits it does not need, so that a cached page will do for them.
  std::span<const int> shareable() const { return std::span(tokens).first(isScoring() ? scored : size() - 1); }
  int missingPages(int moreTokens) const {
    return PagePool::pagesFor(length() + moreTokens) - static_cast<int>(lease.sequence.pages.size());
  }

  Job job; ///< its prompt has moved to `tokens`
  int index;
  std::shared_ptr<Mailbox> mailbox;
  Sampler sampler;
  std::vector<int> tokens; ///< the prompt, and then the generated ones
  int promptLength;

  Lease lease;
  int scored = 0;       ///< PromptToken events so far
  int cachedTokens = 0; ///< of the prompt, found before any preemption
  bool wasPreempted = false, isFinished = false;
  int stepTokens = 0; ///< its share of the step at hand
};

} // namespace mlac
