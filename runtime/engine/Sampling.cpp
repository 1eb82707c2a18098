#include "runtime/engine/Sampling.h"

#include "support/Arithmetic.h"
#include "support/Error.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

namespace mlac {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
/// Dividing by less could overflow, and would make no other choice than the greedy one.
constexpr float kLeastTemperature = 1e-5F;

struct Candidate {
  int token;
  float logit;
  double weight = 0;
};

uint64_t freshSeed() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

/// The first of the largest. A NaN never wins.
Candidate likeliest(std::span<const float> logits) {
  Candidate best = {0, -kInfinity};
  for (int token = 0; token < std::ssize(logits); ++token)
    if (logits[token] > best.logit)
      best = {token, logits[token]};
  return best;
}

std::vector<Candidate> largest(std::span<const float> logits, int count) {
  std::vector<Candidate> candidates;
  candidates.reserve(logits.size());
  for (int token = 0; token < std::ssize(logits); ++token)
    if (logits[token] > -kInfinity)
      candidates.push_back({token, logits[token]});
  if (count > 0 && count < std::ssize(candidates)) {
    std::vector<Candidate> ranked = candidates;
    std::ranges::nth_element(ranked, ranked.begin() + count - 1, std::greater(), &Candidate::logit);
    std::erase_if(candidates, [&](const Candidate &each) { return each.logit < ranked[count - 1].logit; });
  }
  return candidates;
}

double massOf(const std::vector<Candidate> &candidates) {
  double mass = 0;
  for (const Candidate &each : candidates)
    mass += each.weight;
  return mass;
}

} // namespace

// Top-p needs no sort: a pick is kept if the likelier tokens leave it room, and otherwise the answer is among those.
int drawToken(std::span<const float> logits, const Draw &draw) {
  const Candidate best = likeliest(logits);
  if (draw.temperature == 0 || !std::isfinite(best.logit))
    return best.token;
  std::vector<Candidate> candidates = largest(logits, draw.topK);
  for (Candidate &each : candidates)
    each.weight = std::exp((each.logit - best.logit) / draw.temperature);
  const double nucleus = draw.topP * massOf(candidates);
  std::erase_if(candidates, [&](const Candidate &each) { return each.weight == 0 || each.weight < draw.minP; });

  for (uint64_t round = 0;; ++round) {
    double left = static_cast<double>(mixBits(draw.key, round) >> 11) * 0x1p-53 * massOf(candidates);
    const Candidate pick = *std::find_if(candidates.begin(), candidates.end() - 1,
                                         [&](const Candidate &each) { return (left -= each.weight) < 0; });
    std::erase_if(candidates, [&](const Candidate &each) { return each.logit <= pick.logit; });
    if (candidates.empty() || draw.topP >= 1 || massOf(candidates) < nucleus)
      return pick.token;
  }
}

float &LogitBias::operator[](int token) {
  if (shared.use_count() != 1)
    shared = std::make_shared<Table>(table());
  return (*shared)[token];
}

const LogitBias::Table &LogitBias::table() const {
  static const Table empty;
  return shared ? *shared : empty;
}

void LogitBias::check(int vocabulary) const {
  for (const auto &[token, bias] : table()) {
    if (token < 0 || token >= vocabulary)
      fail("logit_bias has the token id ", token, ", and the vocabulary has ids 0 to ", vocabulary - 1);
    SamplingSettings::expectWithin("logit_bias", bias, -100, 100);
  }
}

void SamplingOptions::check(int vocabulary) const {
  checkNumbers();
  logitBias.check(vocabulary);
}

void SamplingOptions::checkNumbers() const {
  SamplingSettings{temperature, topK, topP, minP, repetitionPenalty, presencePenalty, frequencyPenalty}.check();
}

SamplingOptions SamplingOptions::from(const SamplingSettings &settings) {
  return {settings.temperature,
          settings.topK,
          settings.topP,
          settings.minP,
          settings.repetitionPenalty,
          settings.presencePenalty,
          settings.frequencyPenalty};
}

void Adjustment::applyTo(std::span<float> logits) const {
  for (const LogitEdit &edit : edits)
    logits[edit.token] = edit.applyTo(logits[edit.token]);
  for (size_t token = 0; !mask.empty() && token < logits.size(); ++token)
    logits[token] = (mask[token / 32] >> token % 32 & 1) != 0 ? logits[token] : -kInfinity;
}

Sampler::Sampler(SamplingOptions options, std::span<const int> prompt, std::shared_ptr<Constraint> constraint)
    : options(std::move(options)), constraint(std::move(constraint)),
      seed(this->options.seed ? *this->options.seed : freshSeed()) {
  if (this->options.repetitionPenalty != 1)
    for (const int token : prompt)
      editOf(token).repetition = this->options.repetitionPenalty;
}

Draw Sampler::draw(int ahead) const {
  if (options.temperature < kLeastTemperature)
    return {};
  return {options.temperature, options.topK, options.topP, options.minP,
          static_cast<unsigned>(mixBits(mixBits(seed, 0), chosen + ahead))};
}

bool Sampler::penalises() const {
  return options.repetitionPenalty != 1 || options.presencePenalty != 0 || options.frequencyPenalty != 0;
}

LogitEdit &Sampler::editOf(int token) {
  const auto [place, isNew] = editPlaces.try_emplace(token, edits.size());
  return isNew ? edits.emplace_back(LogitEdit{token}) : edits[place->second];
}

/// A request's sequences share one bias, and each of them keeping a copy could take gigabytes.
std::vector<LogitEdit> Sampler::editsWithBias() const {
  std::vector<LogitEdit> all;
  all.reserve(edits.size() + options.logitBias.table().size());
  all = edits;
  for (const auto &[token, bias] : options.logitBias.table()) {
    const auto place = editPlaces.find(token);
    (place == editPlaces.end() ? all.emplace_back(LogitEdit{token}) : all[place->second]).bias = bias;
  }
  return all;
}

/// For a token that has been generated so many times.
void Sampler::penalise(LogitEdit &edit, int times) const {
  edit.repetition = options.repetitionPenalty;
  edit.penalty = options.presencePenalty + options.frequencyPenalty * static_cast<float>(times);
}

std::vector<Adjustment> Sampler::adjustments(int vocabulary, std::span<const int> guesses) {
  std::vector<Adjustment> rows;
  rows.push_back({editsWithBias()});
  for (size_t taken = 1; taken <= guesses.size(); ++taken) {
    std::vector<LogitEdit> next = rows.back().edits;
    if (const int token = guesses[taken - 1]; penalises()) {
      const auto found = std::ranges::find(next, token, &LogitEdit::token);
      const int before = timesGenerated.contains(token) ? timesGenerated.at(token) : 0;
      penalise(found == next.end() ? next.emplace_back(LogitEdit{token}) : *found,
               before + static_cast<int>(std::ranges::count(guesses.first(taken), token)));
    }
    rows.push_back({std::move(next)});
  }
  if (!constraint)
    return rows;
  for (size_t taken = 0; taken < rows.size(); ++taken) {
    if (taken > 0)
      constraint->accept(guesses[taken - 1]);
    std::vector<uint32_t> &mask = rows[taken].mask;
    mask.resize(divideUp(vocabulary, 32));
    if (!constraint->fillMask(mask))
      mask.clear();
    else if (std::ranges::all_of(mask, std::logical_not()))
      fail("the grammar has come to a point from which no token leads on");
  }
  if (!guesses.empty())
    constraint->rollBack(static_cast<int>(guesses.size()));
  return rows;
}

int Sampler::countAllowed(std::span<const int> guesses) {
  int allowed = 0;
  while (allowed < std::ssize(guesses) && (!constraint || constraint->accept(guesses[allowed])))
    ++allowed;
  if (constraint && allowed > 0)
    constraint->rollBack(allowed);
  return allowed;
}

void Sampler::accept(int token) {
  ++chosen;
  if (penalises())
    penalise(editOf(token), ++timesGenerated[token]);
  if (constraint && !constraint->accept(token))
    fail("the grammar refuses token ", token, ", which its mask allowed");
}

} // namespace mlac
