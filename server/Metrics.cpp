#include "server/Metrics.h"

#include "text/tokenizer/Utf8.h"

#include <iomanip>

namespace mlac::serve {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string text = concat(name, "=\"");
  for (const char character : repairUtf8(value)) {
    if (character == '\\' || character == '"' || character == '\n')
      text += '\\';
    text += character == '\n' ? 'n' : character;
  }
  return text + '"';
}

/// Writes metrics one family after another, each sample with the model's name.
class Exposition {
public:
  explicit Exposition(std::string_view modelName) : model(label("model_name", modelName)) {
    text << std::setprecision(12);
  }

  Exposition &family(std::string_view name, std::string_view type, std::string_view help) {
    current = concat("mlac_", name);
    text << "# HELP " << current << ' ' << help << "\n# TYPE " << current << ' ' << type << '\n';
    return *this;
  }

  Exposition &sample(auto value, const std::string &labels = "", std::string_view suffix = "") {
    text << current << suffix << '{' << model << (labels.empty() ? "" : ",") << labels << "} " << value << '\n';
    return *this;
  }

  std::string str() const { return text.str(); }

private:
  const std::string model;
  std::string current;
  std::ostringstream text;
};

void describeScheduler(const SchedulerCounters &counters, Exposition &out) {
  out.family("sequences_running", "gauge", "Sequences that take part in steps.").sample(counters.running);
  out.family("sequences_waiting", "gauge", "Sequences that wait for a place or for cache.").sample(counters.waiting);
  out.family("sequences_total", "counter", "Sequences that have ended.")
      .sample(counters.finishedJobs, label("outcome", "finished"))
      .sample(counters.cancelledJobs, label("outcome", "cancelled"))
      .sample(counters.failedJobs, label("outcome", "failed"));
  out.family("cache_pages_used", "gauge", "Pages that sequences hold.").sample(counters.usedPages);
  out.family("cache_pages_reusable", "gauge", "Pages kept for their prefix until the room is needed.")
      .sample(counters.cachedPages);
  out.family("cache_pages_free", "gauge", "Pages that hold nothing.").sample(counters.freePages);
  out.family("prompt_tokens_total", "counter", "Prompt tokens.").sample(counters.promptTokens);
  out.family("cached_prompt_tokens_total", "counter", "Prompt tokens that came from the prefix cache.")
      .sample(counters.cachedPromptTokens);
  out.family("generation_tokens_total", "counter", "Generated tokens.").sample(counters.generatedTokens);
  out.family("drafted_tokens_total", "counter", "Guesses that steps have verified.").sample(counters.draftedTokens);
  out.family("accepted_tokens_total", "counter", "Guesses that were right.").sample(counters.acceptedTokens);
  out.family("offloaded_experts_total", "counter", "Tokens' picks of offloaded experts, by the device that ran them.")
      .sample(counters.experts.hits, label("device", "gpu"))
      .sample(counters.experts.misses, label("device", "host"));
  out.family("expert_swaps_total", "counter", "Offloaded experts that took another's place on the GPU.")
      .sample(counters.experts.swaps);
  out.family("preemptions_total", "counter", "Times that a sequence gave up its pages.").sample(counters.preemptions);
  out.family("steps_total", "counter", "Steps of the model.").sample(counters.steps);
}

} // namespace

void Metrics::countResponse(Status status) {
  const std::scoped_lock lock(mutex);
  ++responses[status];
}

void Metrics::observe(Latency latency, Clock::duration time) {
  const double seconds = std::chrono::duration<double>(time).count();
  const std::scoped_lock lock(mutex);
  Histogram &histogram = latencies[static_cast<size_t>(latency)];
  for (size_t bucket = 0; bucket < kBucketSeconds.size(); ++bucket)
    histogram.atMost[bucket] += seconds <= kBucketSeconds[bucket] ? 1 : 0;
  ++histogram.count;
  histogram.seconds += seconds;
}

std::string Metrics::render(std::string_view modelName, const SchedulerCounters &counters) const {
  Exposition out(modelName);
  describeScheduler(counters, out);

  const std::scoped_lock lock(mutex);
  out.family("http_responses_total", "counter", "Responses, by status.");
  for (const auto &[status, count] : responses)
    out.sample(count, label("status", concat(static_cast<int>(status))));

  const auto describe = [&](Latency latency, std::string_view name, std::string_view help) {
    const Histogram &histogram = latencies[static_cast<size_t>(latency)];
    out.family(name, "histogram", help);
    for (size_t bucket = 0; bucket < kBucketSeconds.size(); ++bucket)
      out.sample(histogram.atMost[bucket], label("le", concat(kBucketSeconds[bucket])), "_bucket");
    out.sample(histogram.count, label("le", "+Inf"), "_bucket");
    out.sample(histogram.seconds, "", "_sum").sample(histogram.count, "", "_count");
  };
  describe(Latency::FirstToken, "time_to_first_token_seconds", "From a request's arrival to a sequence's first token.");
  describe(Latency::BetweenTokens, "time_between_tokens_seconds", "From one token of a sequence to the next.");
  describe(Latency::Request, "request_duration_seconds", "From a request's arrival to its last token.");
  return out.str();
}

} // namespace mlac::serve
