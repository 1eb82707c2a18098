// Choosing a sequence's next token from its logits.
#pragma once

#include "abi/Step.h"
#include "support/SamplingSettings.h"

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

namespace mlac {

struct Plan;

/// What to add to the logits of some tokens. Copies share the table until one of them changes it.
class LogitBias {
public:
  using Table = std::map<int, float>;

  LogitBias() = default;
  LogitBias(std::initializer_list<Table::value_type> entries) : shared(std::make_shared<Table>(entries)) {}

  float &operator[](int token);
  const Table &table() const;
  bool isCopyOf(const LogitBias &other) const { return shared == other.shared; }
  void check(int vocabulary) const;

private:
  std::shared_ptr<Table> shared;
};

/// The bias and the penalties change the logits first. `Draw` describes the rest.
struct SamplingOptions {
  float temperature = 0;
  int topK = 0;
  float topP = 1, minP = 0;
  float repetitionPenalty = 1; ///< divides the positive logits, and multiplies the others, of all tokens so far
  float presencePenalty = 0;   ///< comes off the logit of each token that was generated
  float frequencyPenalty = 0;  ///< the same, for each time that it was
  LogitBias logitBias = {};
  std::optional<uint64_t> seed = {}; ///< without one, each sampler takes its own

  static SamplingOptions from(const SamplingSettings &settings);

  /// Refuses a value outside its range, under the name that the OpenAI API has for it.
  void check(int vocabulary) const;
  /// The same, for all but the bias.
  void checkNumbers() const;
};

/// One sequence's choices. The nth depends only on the seed, n and the logits, not on what else is in the step.
class Sampler {
public:
  Sampler(SamplingOptions options, std::span<const int> prompt);

  /// For the append whose last row gives the next token.
  Draw draw() const;
  /// Whether the plan's steps cannot apply the options, so that the choice is made on the host.
  bool needsLogits(const Plan &plan) const;
  /// Takes the step's own choice as the next token, where it does not need the logits.
  int accept(int token);
  /// The next token, from logits on the host, which this changes.
  int choose(std::span<float> logits);

private:
  bool adjustsLogits() const;
  void adjust(std::span<float> logits) const;

  SamplingOptions options;
  uint64_t seed;
  uint64_t chosen = 0;
  std::vector<int> promptTokens;               ///< each once; empty without a repetition penalty
  std::unordered_map<int, int> timesGenerated; ///< empty without penalties
};

/// What a GPU's step does with a `Draw`: the same distribution, from other random numbers.
int drawToken(std::span<const float> logits, const Draw &draw);

} // namespace mlac
