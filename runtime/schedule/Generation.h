// Jobs of any size, cut into the steps that an engine takes. Logits that are not finite are an Error.
#pragma once

#include "runtime/engine/Engine.h"
#include "runtime/engine/Sampling.h"

#include <random>

namespace mlac {

/// Receives whole rows of logits, in order.
using LogitsSink = std::function<void(std::span<const float> rows)>;

/// Runs `requests` in as few steps as the engine allows, cutting prompts into chunks. Returns the step's choice for
/// each output row. `lastLogits` receives the logits of the last request.
std::vector<int> runRequests(Engine &engine, std::span<const Request> requests, const LogitsSink &lastLogits = nullptr);

/// Appends `tokens[i]` to `sequences[i]`, and returns the token that `samplers[i]` chooses to follow it.
std::vector<int> advance(Engine &engine, std::span<Sequence> sequences, std::span<const std::span<const int>> tokens,
                         std::span<Sampler> samplers);

struct GenerationOptions {
  int maxTokens = 0;
  bool ignoreEnd = false; ///< go on past an end-of-sequence token
  SamplingOptions sampling = {};
};

/// Continues `prompt`, and hands over each token as it is chosen. An end token is handed over too.
void generate(Engine &engine, std::span<const int> prompt, const GenerationOptions &options,
              const std::function<void(int token)> &emit);

/// The same, where `sequence` already holds the first `sequence.length` tokens of `prompt`, but not its last.
/// It stops when `emit` returns false. The sequence then holds the prompt, and all new tokens but the last.
void generate(Engine &engine, Sequence &sequence, std::span<const int> prompt, const GenerationOptions &options,
              const std::function<bool(int token)> &emit);

/// The logits of each of `tokens`: the first `prefill` go in as a prompt, and the rest one by one. With a `batch`
/// above 1, other sequences of random tokens and lengths share every step.
void scoreTokens(Engine &engine, std::span<const int> tokens, int prefill, int batch, const LogitsSink &sink);

std::vector<int> randomTokens(const Plan &plan, int count, std::mt19937 &random);

} // namespace mlac
