// A model for the scheduler's tests, whose logits are a hash of a sequence's tokens. It checks every row that it reads.
#pragma once

#include "runtime/schedule/Executor.h"
#include "runtime/schedule/Logprobs.h"
#include "support/Arithmetic.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

namespace mlac {

constexpr int kFakeVocabulary = 24;

/// With one group, which keeps everything.
inline ExecutorLimits fakeLimits(int pages, int stepTokens = 256, int stepOutputs = 64) {
  const int tokens = pages * kPageTokens;
  return {{"fake", tokens, tokens, 0, concat("the context of ", tokens)},
          kFakeVocabulary,
          stepTokens,
          stepOutputs,
          32,
          false,
          {CacheGroup()},
          {{pages}}};
}

inline std::vector<float> fakeLogits(uint64_t state) {
  std::vector<float> logits(kFakeVocabulary);
  for (int token = 0; token < kFakeVocabulary; ++token)
    logits[token] = static_cast<float>(mixBits(state, token) % 4096) / 1024;
  return logits;
}

/// With `FakeExecutor::overflows`, the entry of this token is not finite, and so is all that follows from it.
constexpr int kDamagedToken = kFakeVocabulary - 1;

/// A cached entry depends on each entry before it, as a real one does.
inline uint64_t fakeEntry(uint64_t sumBefore, int token) { return mixBits(sumBefore, token); }

/// Forbids a third of the tokens, by the sum of those so far.
class FakeConstraint : public Constraint {
public:
  bool fillMask(std::span<uint32_t> mask) override {
    mask[0] = 0;
    for (int token = 0; token < kFakeVocabulary; ++token)
      mask[0] |= allows(token) ? 1U << token : 0;
    return true;
  }
  bool accept(int token) override {
    if (!allows(token))
      return false;
    sums.push_back(sums.back() + token);
    return true;
  }
  void rollBack(int count) override { sums.resize(sums.size() - count); }

private:
  bool allows(int token) const { return (sums.back() / 8 + token) % 3 != 0; }

  std::vector<int> sums = {0};
};

class FakeExecutor : public Executor {
public:
  explicit FakeExecutor(ExecutorLimits limits) : fixed(std::move(limits)) {
    for (size_t group = 0; group < fixed.groups.size(); ++group)
      slots.emplace_back(fixed.pages[group] * fixed.groups[group].pageTokens());
  }

  ExecutorLimits limits() const override { return fixed; }

  void start(std::span<const Append> appends) override {
    checkSizes(appends);
    checkWritesAreAlone(appends);
    states.clear();
    draws.clear();
    started = appends;
    lastStep.clear();
    for (const Append &append : appends) {
      const Sequence &sequence = *append.sequence;
      Entry sum = stateOf(sequence);
      for (int i = 0; i < append.size(); ++i) {
        const bool isFinite = sum.isFinite && (!overflows || append.tokens[i] != kDamagedToken);
        sum = {sum.value + fakeEntry(sum.value, append.tokens[i]), sum.value, isFinite};
        for (size_t group = 0; group < slots.size(); ++group)
          slot(sequence, group, sequence.length + i) = sum;
        if (i >= append.size() - append.outputCount())
          states.push_back(sum);
      }
      draws.resize(states.size());
      std::ranges::copy_backward(append.draws, draws.end());
      lastStep.push_back(append.size());
      computedTokens += append.size();
    }
  }

  void finish(std::span<OutputRow> rows, std::span<int> standing) override {
    ASSERT_EQ(rows.size(), states.size());
    for (size_t i = 0; i < rows.size(); ++i) {
      OutputRow &row = rows[i];
      row.isFinite = states[i].isFinite;
      if (row.sink)
        (*row.sink)(fakeLogits(states[i].value));
      std::vector<float> logits = fakeLogits(states[i].value);
      if (row.adjustment)
        row.adjustment->applyTo(logits);
      if (row.draw)
        row.token = drawToken(logits, row.adjustment ? *row.draw : draws[i]);
      if (const std::optional<int> topCount = row.topCount)
        row.logprobs = logprobsOf(fakeLogits(states[i].value), row.token, *topCount);
    }
    for (size_t index = 0; const Append &append : started) {
      standing[index++] = std::min(countStanding(append, rows.first(append.outputCount())), mostStanding);
      rows = rows.subspan(append.outputCount());
    }
  }

  std::vector<int> lastStep; ///< each append's count of tokens
  int computedTokens = 0;
  bool overflows = false;
  int mostStanding = 1 << 30; ///< of each append

private:
  struct Entry {
    uint64_t value = 0, before = 0; ///< the state after this token, and before it
    bool isFinite = true;
  };

  Entry &slot(const Sequence &sequence, size_t group, int position) {
    const PageTable &table = sequence.tables[group];
    const int pageTokens = fixed.groups[group].pageTokens();
    return slots[group].at(table.pages.at(position / pageTokens - table.first) * pageTokens + position % pageTokens);
  }

  /// All rows that the next token sees, in every group, must lead to it.
  Entry stateOf(const Sequence &sequence) {
    const Entry last = sequence.length == 0 ? Entry() : slot(sequence, 0, sequence.length - 1);
    for (size_t group = 0; group < slots.size(); ++group) {
      const int window = fixed.groups[group].window;
      const int first = window == 0 ? 0 : std::max(sequence.length - window + 1, 0);
      int position = sequence.length - 1;
      for (uint64_t state = last.value; position >= first && slot(sequence, group, position).value == state;)
        state = slot(sequence, group, position--).before;
      EXPECT_LT(position, first) << "group " << group << " has another sequence's row";
    }
    return last;
  }

  void checkSizes(std::span<const Append> appends) const {
    int tokens = 0;
    int outputs = 0;
    for (const Append &append : appends) {
      EXPECT_GT(append.size(), 0);
      for (size_t group = 0; group < slots.size(); ++group)
        EXPECT_EQ(append.sequence->tables[group].end(),
                  fixed.groups[group].pagesFor(append.sequence->length + append.size()));
      tokens += append.size();
      outputs += append.outputCount();
    }
    EXPECT_LE(tokens, fixed.stepTokens);
    EXPECT_LE(outputs, fixed.stepOutputs);
  }

  void checkWritesAreAlone(std::span<const Append> appends) const {
    for (size_t group = 0; group < slots.size(); ++group) {
      std::map<int, int> holders;
      for (const Append &append : appends)
        for (const int page : append.sequence->tables[group].pages)
          ++holders[page];
      for (const Append &append : appends) {
        const PageTable &table = append.sequence->tables[group];
        for (int index = append.sequence->length / fixed.groups[group].pageTokens(); index < table.end(); ++index)
          EXPECT_EQ(holders[table[index]], 1) << "a step writes to a shared page";
      }
    }
  }

  ExecutorLimits fixed;
  std::vector<std::vector<Entry>> slots; ///< of each group, one for each token
  std::span<const Append> started;
  std::vector<Entry> states; ///< of each output row
  std::vector<Draw> draws;   ///< the same
};

/// The events of one job, in a form that can be compared.
struct Transcript {
  std::vector<int> scoredTokens, tokens;
  std::vector<float> logprobs; ///< each event's chosen one, and then its top ones
  std::optional<FinishReason> reason;
  int cachedTokens = 0;
  std::string failure;

  void add(const Event &event) {
    EXPECT_FALSE(reason) << "an event follows the Finish";
    if (event.kind == Event::Kind::Finish) {
      reason = event.reason;
      cachedTokens = event.cachedTokens;
      failure = event.failure;
      return;
    }
    (event.kind == Event::Kind::Token ? tokens : scoredTokens).push_back(event.token);
    logprobs.push_back(event.logprobs.chosen);
    for (const TokenLogprob &entry : event.logprobs.top)
      logprobs.push_back(entry.logprob);
  }
};

/// What the job must give, worked out with neither pages nor a scheduler.
inline Transcript alone(const Job &job) {
  Transcript made;
  uint64_t sum = 0;
  const auto add = [&](Event::Kind kind, int token, std::optional<int> topCount) {
    made.add({kind, 0, token, topCount ? logprobsOf(fakeLogits(sum), token, *topCount) : Logprobs()});
  };
  const std::span<const int> prompt = job.prompt, script = job.script;
  for (size_t i = 0; i < prompt.size(); ++i) {
    if (i > 0 && job.promptLogprobs)
      add(Event::Kind::PromptToken, prompt[i], job.promptLogprobs);
    sum += fakeEntry(sum, prompt[i]);
  }
  Sampler sampler(job.sampling, job.prompt, job.constraint ? std::make_shared<FakeConstraint>() : nullptr);
  while (std::ssize(made.tokens) < job.maxTokens && !made.reason) {
    std::vector<float> logits = fakeLogits(sum);
    sampler.adjustments(kFakeVocabulary).front().applyTo(logits);
    const int token = drawToken(logits, sampler.draw());
    sampler.accept(token);
    add(Event::Kind::Token, token, job.logprobs);
    if (job.endTokens.contains(token))
      made.reason = FinishReason::EndToken;
    else if (job.stopsAfter && job.stopsAfter(token))
      made.reason = FinishReason::Stopped;
    sum += fakeEntry(sum, made.tokens.size() <= script.size() ? script[made.tokens.size() - 1] : token);
  }
  made.reason = made.reason.value_or(FinishReason::Length);
  return made;
}

/// A cancelled job has the start of its answer, and any other has all of it.
inline void expectAsAlone(const Transcript &got, const Job &job) {
  Transcript expected = alone(job);
  if (got.reason == FinishReason::Cancelled) {
    const auto shorten = [](auto &whole, const auto &start) { whole.resize(std::min(whole.size(), start.size())); };
    shorten(expected.scoredTokens, got.scoredTokens);
    shorten(expected.tokens, got.tokens);
    shorten(expected.logprobs, got.logprobs);
    expected.reason = got.reason;
  }
  EXPECT_EQ(got.scoredTokens, expected.scoredTokens);
  EXPECT_EQ(got.tokens, expected.tokens);
  EXPECT_EQ(got.logprobs, expected.logprobs);
  EXPECT_EQ(got.reason, expected.reason);
}

/// The start of an endless text. Equal seeds share a prefix.
inline std::vector<int> text(int seed, int length) {
  std::vector<int> tokens(length);
  for (int i = 0; i < length; ++i)
    tokens[i] = static_cast<int>(mixBits(mixBits(seed, 0), i) % kFakeVocabulary);
  return tokens;
}

/// Any kind of job. Prompts often share their start, and often end at or next to the end of a page.
inline Job randomJob(std::mt19937 &random, int context) {
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
  const int length = below(2) == 0 ? 1 + below(context) : below(context) / kPageTokens * kPageTokens + below(3) - 1;
  std::vector<int> prompt = text(below(3), std::max(length, 1));
  const int size = static_cast<int>(prompt.size());
  if (below(2) == 0)
    prompt[below(size)] = below(kFakeVocabulary);
  Job job = {prompt};
  job.maxTokens = below(std::min(context - size, 100) + 1);
  job.sampling = {.temperature = static_cast<float>(below(2)), .seed = below(3)};
  if (below(4) == 0) {
    job.sampling.frequencyPenalty = 0.25F;
    job.sampling.logitBias = {{3, 1.0F}};
  }
  if (below(5) == 0)
    job.endTokens = {below(kFakeVocabulary)};
  if (below(3) == 0)
    job.logprobs = below(3);
  if (below(5) == 0)
    job.promptLogprobs = below(3);
  return job;
}

} // namespace mlac
