#include "frontends/config/Rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace mlac {
namespace {

constexpr int64_t kMaxContext = 1 << 30;

std::optional<Config> scalingOf(const Config &config) {
  const std::optional<Config> older = config.section("rope_scaling");
  return older ? older : config.section("rope_parameters");
}

double thetaAt(const Config &place, const char *key, std::optional<double> fallback = {}) {
  const double theta = place.number(key, fallback);
  if (theta <= 1)
    place.reject(key, "it must be above 1");
  return theta;
}

double readTheta(const Config &config) {
  for (const std::optional<Config> &place :
       {config.section("rope_scaling"), config.section("rope_parameters"), std::optional(config)})
    if (place && place->has("rope_theta"))
      return thetaAt(*place, "rope_theta");
  return 10000;
}

RopeSettings plainRope(double theta, int64_t width) {
  RopeSettings rope;
  for (int64_t i = 0; i < width; i += 2)
    rope.frequencies.push_back(
        static_cast<float>(std::pow(theta, -static_cast<double>(i) / static_cast<double>(width))));
  return rope;
}

int64_t readTrainedContext(const Config &place, int64_t fallback) {
  return place.integer("original_max_position_embeddings", 1, kMaxContext, fallback);
}

/// Pairs that turn many times within the trained context keep their frequency, slow ones are stretched by `factor`,
/// and a ramp joins the two.
void applyYarn(RopeSettings &rope, const Config &scaling, double theta, int64_t maxContext) {
  const auto width = static_cast<double>(2 * rope.frequencies.size());
  const auto trained = static_cast<double>(readTrainedContext(scaling, maxContext));
  const double factor = scaling.positive("factor");
  const auto pairThatTurns = [&](double turns) {
    return width * std::log(trained / (2 * std::numbers::pi * turns)) / (2 * std::log(theta));
  };
  double low = pairThatTurns(scaling.positive("beta_fast", 32));
  double high = pairThatTurns(scaling.positive("beta_slow", 1));
  if (scaling.flag("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, width - 1);
  if (low == high)
    high += 0.001;
  for (size_t i = 0; i < rope.frequencies.size(); ++i) {
    const double ramp = std::clamp((static_cast<double>(i) - low) / (high - low), 0.0, 1.0);
    rope.frequencies[i] = static_cast<float>(rope.frequencies[i] * (1 - ramp + ramp / factor));
  }

  const auto magnitude = [&](double strength) { return factor <= 1 ? 1 : 0.1 * strength * std::log(factor) + 1; };
  const double strength = scaling.number("mscale", 0);
  const double sharedStrength = scaling.number("mscale_all_dim", 0);
  for (const char *key : {"mscale", "mscale_all_dim"})
    if (scaling.number(key, 0) > 1000)
      scaling.reject(key, "it must be at most 1000");
  const double amplitude =
      strength != 0 && sharedStrength != 0 ? magnitude(strength) / magnitude(sharedStrength) : magnitude(1);
  rope.amplitude = static_cast<float>(scaling.positive("attention_factor", amplitude));
  rope.scoreFactor = magnitude(sharedStrength) * magnitude(sharedStrength);
}

/// The same idea as YaRN's, with a ramp that is linear in the turns.
void applyLlama3(RopeSettings &rope, const Config &scaling, int64_t maxContext) {
  const auto trained = static_cast<double>(readTrainedContext(scaling, maxContext));
  const double factor = scaling.positive("factor");
  const double low = scaling.positive("low_freq_factor");
  const double high = scaling.positive("high_freq_factor");
  if (high < low)
    scaling.reject("high_freq_factor", "it must not be below low_freq_factor");
  for (float &frequency : rope.frequencies) {
    const double turns = trained * frequency / (2 * std::numbers::pi);
    const double kept = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
    frequency = static_cast<float>(frequency * (kept + (1 - kept) / factor));
  }
}

/// Each pair has a factor of its own: one within the trained context, and another for longer sequences.
void applyLongRope(RopeSettings &rope, const Config &scaling, const Config &config, int64_t maxContext) {
  const int64_t trained = readTrainedContext(scaling, readTrainedContext(config, maxContext));
  const std::vector<double> factors = scaling.positives("short_factor", std::ssize(rope.frequencies));
  for (size_t i = 0; i < factors.size(); ++i)
    rope.frequencies[i] = static_cast<float>(rope.frequencies[i] / factors[i]);
  if (scaling.positives("long_factor", std::ssize(factors)) != factors)
    rope.validContext = trained;
  const double stretch = scaling.positive("factor", static_cast<double>(maxContext) / static_cast<double>(trained));
  const double amplitude = stretch <= 1 || trained == 1 ? 1 : std::sqrt(1 + std::log(stretch) / std::log(trained));
  rope.amplitude = static_cast<float>(scaling.positive("attention_factor", amplitude));
}

RopeSettings scaledRope(const Config &config, const std::optional<Config> &scaling, double theta, int64_t width,
                        int64_t maxContext) {
  RopeSettings rope = plainRope(theta, width);
  if (!scaling)
    return rope;
  if (std::ranges::any_of(scaling->keys(), [&](const std::string &key) { return scaling->holdsSection(key); }))
    config.reject(config.firstPresent("rope_scaling", "rope_parameters"), "mlac takes one RoPE there, and no sections");
  const char *key = scaling->has("type") && !scaling->has("rope_type") ? "type" : "rope_type";
  // A factor without a kind could mean several things.
  const std::string kind = scaling->has("factor") ? scaling->text(key) : scaling->text(key, "default");
  if (kind == "yarn")
    applyYarn(rope, *scaling, theta, maxContext);
  else if (kind == "llama3")
    applyLlama3(rope, *scaling, maxContext);
  else if (kind == "longrope")
    applyLongRope(rope, *scaling, config, maxContext);
  else if (kind == "linear")
    for (float &frequency : rope.frequencies)
      frequency = static_cast<float>(frequency / scaling->positive("factor"));
  else if (kind != "default" && kind != "dynamic") // which changes nothing within the model's context
    scaling->reject(key, "mlac knows default, dynamic, linear, llama3, longrope and yarn");
  return rope;
}

} // namespace

int64_t readMaxContext(const Config &config) {
  const int64_t stated = config.integer("max_position_embeddings", 1, kMaxContext);
  const std::optional<Config> scaling = scalingOf(config);
  if (!scaling || !(scaling->is("type", "yarn") || scaling->is("rope_type", "yarn")) ||
      !scaling->is("original_max_position_embeddings", stated))
    return stated;
  return static_cast<int64_t>(
      std::min<double>(static_cast<double>(stated) * std::max(scaling->positive("factor"), 1.0), kMaxContext));
}

RopeSettings RopeSettings::reversed() const {
  RopeSettings back = {frequencies, 1 / amplitude, 1, {}};
  std::ranges::transform(frequencies, back.frequencies.begin(), std::negate());
  return back;
}

RopeSettings readRope(const Config &config, int64_t width, int64_t maxContext) {
  for (const std::optional<Config> &place : {config.section("rope_parameters"), std::optional(config)})
    if (place && place->number("partial_rotary_factor", 1) != 1)
      place->reject("partial_rotary_factor", "mlac turns all of a head's rotary part");
  return scaledRope(config, scalingOf(config), readTheta(config), width, maxContext);
}

/// The release has one section and two thetas. transformers saves a section for each.
RopePair readRopePair(const Config &config, int64_t width) {
  std::optional<Config> scaling = scalingOf(config);
  double nearTheta = readTheta(config);
  double farTheta = thetaAt(config, "compress_rope_theta", 160000);
  if (scaling && scaling->holdsSection("compress")) {
    if (const std::optional<Config> main = scaling->section("main")) {
      if (main->text("rope_type", "default") != "default")
        main->reject("rope_type", "V4 scales only the RoPE of its compressed layers");
      nearTheta = thetaAt(*main, "rope_theta", nearTheta);
    }
    const Config compress = scaling->section("compress").value_or(*scaling);
    farTheta = thetaAt(compress, "rope_theta", farTheta);
    scaling = compress;
  }
  if (scaling)
    scaling = scaling->withDefaults({{"attention_factor", 1}});
  RopeSettings far = scaledRope(config, scaling, farTheta, width, readMaxContext(config));
  if (far.amplitude != 1 || far.validContext)
    config.reject(config.firstPresent("rope_scaling", "rope_parameters"), "V4 takes only other frequencies from it");
  return {plainRope(nearTheta, width), std::move(far)};
}

} // namespace mlac
