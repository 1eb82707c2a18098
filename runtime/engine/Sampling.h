// Choosing a sequence's next token from its logits.
#pragma once

#include "abi/Redraw.h"
#include "support/SamplingSettings.h"
#include "text/grammar/Constraint.h"

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

namespace mlac {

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

/// What changes one row's logits before its token is drawn.
struct Adjustment {
  std::vector<LogitEdit> edits = {};
  std::vector<uint32_t> mask = {}; ///< as a `Constraint` fills it. An empty one allows all

  void applyTo(std::span<float> logits) const;
};

/// One sequence's choices. The nth depends only on the seed, n and the logits, not on what else is in the step.
class Sampler {
public:
  Sampler(SamplingOptions options, std::span<const int> prompt, std::shared_ptr<Constraint> constraint = {});

  /// For the next token, or for one that many further on.
  Draw draw(int ahead = 0) const;
  /// Whether its rows need an `Adjustment`. That never changes, so all of its tokens are drawn by the same code.
  bool adjusts() const { return constraint || penalises() || !options.logitBias.table().empty(); }
  /// For the next token, and then for the one after each of `guesses`, as if those up to it were chosen.
  /// Throws where the constraint allows no token.
  std::vector<Adjustment> adjustments(int vocabulary, std::span<const int> guesses = {});
  /// How many of the first `guesses` the constraint allows in a row.
  int countAllowed(std::span<const int> guesses);

  /// Takes the next token.
  void accept(int token);

private:
  bool penalises() const;
  LogitEdit &editOf(int token);
  std::vector<LogitEdit> editsWithBias() const;
  void penalise(LogitEdit &edit, int times) const;

  SamplingOptions options;
  std::shared_ptr<Constraint> constraint;
  uint64_t seed;
  uint64_t chosen = 0;
  std::vector<LogitEdit> edits;                ///< of the penalties
  std::unordered_map<int, size_t> editPlaces;  ///< of each token that has one
  std::unordered_map<int, int> timesGenerated; ///< empty without penalties
};

/// What a GPU's step does with a `Draw`: the same distribution, from other random numbers.
int drawToken(std::span<const float> logits, const Draw &draw);

} // namespace mlac
