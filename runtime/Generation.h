// Jobs of any size, cut into the steps that an engine takes.
#pragma once

#include "runtime/Engine.h"

#include <random>

namespace mlac {

/// Receives whole rows of logits, in order.
using LogitsSink = std::function<void(std::span<const float> rows)>;

/// Runs `requests` in as few steps as the engine allows, cutting prompts into chunks. Returns the greedy choice for
/// each output row. `lastLogits` receives the logits of the last request.
std::vector<int> runRequests(Engine &engine, std::span<const Request> requests, const LogitsSink &lastLogits = nullptr);

struct GenerationOptions {
  int maxTokens = 0;
  bool ignoreEnd = false; ///< go on past an end-of-sequence token
};

/// Continues `prompt` greedily, and hands over each token as it is chosen. An end token is handed over too.
void generate(Engine &engine, std::span<const int> prompt, const GenerationOptions &options,
              const std::function<void(int token)> &emit);

/// The logits of each of `tokens`: the first `prefill` go in as a prompt, and the rest one by one. With a `batch`
/// above 1, other sequences of random tokens and lengths share every step.
void scoreTokens(Engine &engine, std::span<const int> tokens, int prefill, int batch, const LogitsSink &sink);

std::vector<int> randomTokens(const Plan &plan, int count, std::mt19937 &random);

} // namespace mlac
