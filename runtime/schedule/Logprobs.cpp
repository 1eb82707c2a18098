#include "runtime/schedule/Logprobs.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

namespace mlac {
namespace {

constexpr float kLowest = -std::numeric_limits<float>::infinity();

/// A compiler may not reorder a sum of floats, so the loops keep one for each lane, and it vectorises across those.
constexpr size_t kLanes = 32;
using Lanes = std::array<float, kLanes>;

template <class Combine> Lanes reduceInLanes(std::span<const float> values, float start, Combine combine) {
  Lanes lanes;
  lanes.fill(start);
  for (; values.size() >= kLanes; values = values.subspan(kLanes))
    for (size_t lane = 0; lane < kLanes; ++lane)
      lanes[lane] = combine(lanes[lane], values[lane]);
  for (size_t lane = 0; lane < values.size(); ++lane)
    lanes[lane] = combine(lanes[lane], values[lane]);
  return lanes;
}

/// e^x for x <= 0, as 2^n * e^r with |r| <= ln(2) / 2, without a call or a branch. It stops falling at e^-80.
inline float exponential(float x) {
  constexpr float kRounder = 0x1.8p23F; // adding it leaves the nearest integer in the low bits
  x = x < -80 ? -80 : x;
  const float rounded = x * std::numbers::log2e_v<float> + kRounder;
  const float r = x - (rounded - kRounder) * std::numbers::ln2_v<float>;
  const float series = 1 + r * (1 + r * (1.F / 2 + r * (1.F / 6 + r * (1.F / 24 + r * (1.F / 120 + r * (1.F / 720))))));
  return series * std::bit_cast<float>((std::bit_cast<uint32_t>(rounded) + 127) << 23);
}

double sumOfExponentials(std::span<const float> logits, float largest) {
  constexpr size_t kRun = 32 * kLanes; // short enough that a float loses none of the small terms that matter
  double sum = 0;
  for (size_t first = 0; first < logits.size(); first += kRun)
    for (const float lane : reduceInLanes(logits.subspan(first, std::min(kRun, logits.size() - first)), 0,
                                          [=](float part, float logit) { return part + exponential(logit - largest); }))
      sum += lane;
  return sum;
}

/// With logits in place of logprobs.
std::vector<TokenLogprob> largestOf(std::span<const float> logits, int count) {
  std::vector<TokenLogprob> top;
  float bar = kLowest;
  for (int token = 0; count > 0 && token < std::ssize(logits); ++token) {
    if (!(logits[token] > bar))
      continue;
    top.insert(std::ranges::upper_bound(top, logits[token], std::greater(), &TokenLogprob::logprob),
               {token, logits[token]});
    if (std::ssize(top) >= count) {
      top.resize(count);
      bar = top.back().logprob;
    }
  }
  return top;
}

} // namespace

bool areFinite(std::span<const float> logits) {
  // Zero times an infinity is a NaN.
  return std::ranges::all_of(reduceInLanes(logits, 0, [](float sum, float logit) { return sum + 0 * logit; }),
                             [](float sum) { return sum == 0; });
}

Logprobs logprobsOf(std::span<const float> logits, int token, int topCount) {
  const float largest = std::ranges::max(
      reduceInLanes(logits, kLowest, [](float most, float logit) { return logit > most ? logit : most; }));
  const double logSum = largest + std::log(sumOfExponentials(logits, largest));
  Logprobs result = {static_cast<float>(logits[token] - logSum), largestOf(logits, topCount)};
  for (TokenLogprob &entry : result.top)
    entry.logprob = static_cast<float>(entry.logprob - logSum);
  return result;
}

} // namespace mlac
