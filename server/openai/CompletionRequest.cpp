#include "server/openai/CompletionRequest.h"

#include "server/openai/Unsupported.h"
#include "text/chat/TextStream.h"

#include <charconv>
#include <climits>

namespace mlac::serve {
namespace {

constexpr int kDefaultCompletionTokens = 16, kMaxChoicesPerPrompt = 128, kMaxLogprobs = 20;
/// These bound the products of a request's fields, and so its work and the size of its answer.
constexpr int64_t kMaxPromptTokens = 1 << 24, kMaxHeldLogprobs = 1 << 22, kMaxEchoedBytes = 32 * kMiB;
constexpr size_t kMaxStopBytes = TextStream::kMaxStopBytes, kMaxStopTokens = 1024, kMaxBiases = 16384;
constexpr size_t kMaxSaltBytes = 1024, kMaxRepeatedSuffixBytes = kMiB;

std::optional<uint64_t> readSeed(const Fields &body) {
  const Json *seed = body.find("seed");
  if (seed && !seed->is_number_integer())
    body.refuse("seed", "must be an integer of 64 bits, not ", excerpt(*seed));
  // vLLM and llama.cpp take -1 for no seed.
  if (!seed || (!seed->is_number_unsigned() && *seed == -1))
    return std::nullopt;
  return seed->get<uint64_t>();
}

void readLogitBias(const Fields &biases, int vocabulary, SamplingOptions &sampling) {
  if (biases.json().size() > kMaxBiases)
    refuseField("logit_bias", "holds ", biases.json().size(), " tokens, more than the limit of ", kMaxBiases);
  for (const auto &[key, value] : biases.json().items()) {
    int token = -1;
    const char *const end = key.data() + key.size();
    if (std::from_chars(key.data(), end, token).ptr != end || token < 0 || token >= vocabulary)
      refuseField("logit_bias", "has the key ", excerpt(key),
                  ", but this model's token ids are the integers from 0 to ", vocabulary - 1);
    if (const std::optional<float> bias = biases.number(key, -100, 100))
      sampling.logitBias[token] = *bias;
  }
}

SamplingOptions readSampling(const Fields &body, const ServedModel &model) {
  SamplingOptions sampling = SamplingOptions::from(model.text.samplingDefaults());
  // Where the checkpoint recommends no temperature, the API's own default holds.
  const float usualTemperature = sampling.temperature > 0 ? sampling.temperature : 1;
  sampling.temperature = body.number("temperature", 0, 100).value_or(usualTemperature);
  sampling.topK = std::clamp(body.integer("top_k", -1, INT_MAX).value_or(sampling.topK), 0, model.vocabulary);
  sampling.topP = body.number("top_p", 0, 1).value_or(sampling.topP);
  if (sampling.topP == 0) { // leaves the likeliest token alone
    sampling.topP = 1;
    sampling.temperature = 0;
  }
  sampling.minP = body.number("min_p", 0, 1).value_or(sampling.minP);
  sampling.repetitionPenalty = body.number("repetition_penalty", 0.01, 100).value_or(sampling.repetitionPenalty);
  sampling.presencePenalty = body.number("presence_penalty", -2, 2).value_or(sampling.presencePenalty);
  sampling.frequencyPenalty = body.number("frequency_penalty", -2, 2).value_or(sampling.frequencyPenalty);
  sampling.seed = readSeed(body);
  readLogitBias(body.nested("logit_bias"), model.vocabulary, sampling);
  return sampling;
}

std::vector<std::string> readStops(const Fields &body, const ServedModel &model) {
  const Json *given = body.find("stop");
  if (!given)
    return {};
  std::vector<std::string> stops;
  size_t bytes = 0;
  // To iterate over a single string visits that string.
  for (const Json &stop : *given) {
    if (!stop.is_string() || given->is_object())
      body.refuse("stop", "must be a string or a list of strings, not ", excerpt(*given));
    if (const auto &text = stop.get_ref<const std::string &>(); !text.empty()) {
      stops.push_back(text);
      bytes += text.size();
    }
    if (stops.size() > TextStream::kMaxStops || bytes > kMaxStopBytes)
      body.refuse("stop", "is past the limit of ", TextStream::kMaxStops, " strings and ", kMaxStopBytes,
                  " bytes in all");
  }
  if (!stops.empty() && !model.text.hasTokenizer())
    body.refuse("stop", "needs a tokenizer, and this artifact has none; use `stop_token_ids`");
  return stops;
}

void readEnding(const Fields &body, const ServedModel &model, CompletionRequest &request) {
  request.stops = readStops(body, model);
  request.stopTokens = readTokenIds(body.list("stop_token_ids"), "stop_token_ids", model.vocabulary);
  if (request.stopTokens.size() > kMaxStopTokens)
    body.refuse("stop_token_ids", "holds ", request.stopTokens.size(), " ids, more than the limit of ", kMaxStopTokens);
  request.ignoresEos = body.flag("ignore_eos").value_or(false);
  request.includesStop = body.flag("include_stop_str_in_output").value_or(false);
}

std::optional<int> readLogprobs(const Fields &body, Endpoint endpoint) {
  const int top = body.integer("top_logprobs", 0, kMaxLogprobs).value_or(0);
  const Json *given = body.find("logprobs");
  if (endpoint == Endpoint::Completions) {
    if (top > 0)
      body.refuse("top_logprobs", "is for chat; here `logprobs` gives the number");
    return given && *given == false ? std::nullopt : body.integer("logprobs", 0, kMaxLogprobs);
  }
  if (body.flag("logprobs").value_or(false))
    return top;
  if (top > 0)
    body.refuse("top_logprobs", "needs `logprobs` to be true");
  return std::nullopt;
}

void readPresentation(const Fields &body, const ServedModel &model, CompletionRequest &request) {
  request.echo = body.flag("echo").value_or(false);
  if (request.echo && request.endpoint == Endpoint::Chat)
    body.refuse("echo", "is not supported in chat; use /v1/completions");
  if (!body.text("suffix").value_or("").empty() && (request.echo || request.endpoint == Endpoint::Chat))
    body.refuse("suffix", "is supported only in /v1/completions, and without `echo`");
  request.logprobs = readLogprobs(body, request.endpoint);
  request.skipsSpecials = body.flag("skip_special_tokens").value_or(true);
  // Without a tokenizer, the ids are the whole answer.
  request.returnsTokenIds = body.flag("return_token_ids").value_or(!model.text.hasTokenizer());
  request.namesTokensById = body.flag("return_tokens_as_token_ids").value_or(false);

  request.streams = body.flag("stream").value_or(false);
  const Fields options = body.nested("stream_options");
  request.streamsFinalUsage = options.flag("include_usage").value_or(false);
  request.streamsRunningUsage = options.flag("continuous_usage_stats").value_or(false) && request.streamsFinalUsage;
}

std::string readCacheSalt(const Fields &body) {
  const std::optional<std::string_view> salt = body.text("cache_salt");
  // What an unset variable leaves behind must not pass for a secret.
  if (salt && (salt->empty() || salt->size() > kMaxSaltBytes))
    body.refuse("cache_salt", "must have 1 to ", kMaxSaltBytes, " bytes, not ", salt->size());
  return std::string(salt.value_or(""));
}

/// Each prompt is tokenised with the suffix, so this must be known before any is.
void checkRepeatedSuffix(const Fields &body) {
  const Json *prompts = body.find("prompt");
  if (!prompts || !prompts->is_array() || prompts->size() < 2 || !prompts->front().is_string())
    return;
  if (const size_t bytes = prompts->size() * body.text("suffix").value_or("").size(); bytes > kMaxRepeatedSuffixBytes)
    body.refuse("suffix", "times the number of prompts is ", bytes, " bytes, more than the limit of ",
                kMaxRepeatedSuffixBytes, "; send fewer prompts at a time");
}

/// `answerField` asks for `answerTokens`, which is 0 where the answer may be as short as the context makes it.
void checkContext(const CompletionRequest &request, const std::string &answerField, int answerTokens,
                  const ServedModel &model) {
  const int context = model.context;
  const std::string promptField = request.endpoint == Endpoint::Chat ? "messages" : "prompt";
  for (const Prompt &prompt : request.prompts) {
    const int64_t length = std::ssize(prompt.tokens);
    if (length == 0)
      refuseField(promptField, "is empty, and the model needs at least one token");
    if (length + std::min(request.maxTokens, 1) > context)
      refuseLength(promptField, concat(length, "; shorten `", promptField, "` and leave room for the answer"), model);
    if (length + answerTokens > context)
      refuseLength(answerField,
                   concat(length, ", so `", answerField, "` can be at most ", context - length, ", not ", answerTokens),
                   model);
  }
}

void checkTotals(const CompletionRequest &request) {
  if (request.choices() > kMaxChoices)
    refuseField("n", "times the number of prompts is ", request.choices(), ", more than the limit of ", kMaxChoices);
  int64_t tokens = 0;
  for (const Prompt &prompt : request.prompts)
    tokens += std::ssize(prompt.tokens) * request.choicesPerPrompt;
  if (tokens > kMaxPromptTokens)
    refuseField("n", "times the prompts' tokens is ", tokens, ", more than the limit of ", kMaxPromptTokens);
  if (request.echo && request.logprobs && tokens * (*request.logprobs + 1) > kMaxHeldLogprobs)
    refuseField("echo", "would return ", tokens * (*request.logprobs + 1), " logprobs, more than the limit of ",
                kMaxHeldLogprobs, "; send fewer prompts at a time");
}

void checkEchoedText(const CompletionRequest &request, const Tokenizer &tokenizer) {
  int64_t bytes = 0;
  for (const Prompt &prompt : request.prompts)
    for (const int token : prompt.tokens)
      bytes += std::ssize(tokenizer.bytesOf(token)) * request.choicesPerPrompt;
  if (bytes > kMaxEchoedBytes)
    refuseField("echo", "would return ", formatBytes(bytes), " of text, more than the limit of ",
                formatBytes(kMaxEchoedBytes), "; send fewer prompts at a time");
}

/// A whole answer holds all of its logprobs until its end, and a stream does not.
int mostTokensToHold(const CompletionRequest &request) {
  if (!request.logprobs || request.streams)
    return INT_MAX;
  return static_cast<int>(kMaxHeldLogprobs / request.choices() / (*request.logprobs + 1));
}

} // namespace

CompletionRequest readCompletionRequest(Endpoint endpoint, const Fields &body, const ServedModel &model) {
  refuseUnsupported(body);
  CompletionRequest request;
  request.endpoint = endpoint;
  request.choicesPerPrompt = body.integer("n", 1, kMaxChoicesPerPrompt).value_or(1);
  if (body.integer("best_of", 1, INT_MAX).value_or(1) > request.choicesPerPrompt)
    body.refuse("best_of", "above `n` is not supported");
  request.sampling = readSampling(body, model);
  request.cacheSalt = readCacheSalt(body);
  readEnding(body, model, request);
  readPresentation(body, model, request);

  const bool chats = endpoint == Endpoint::Chat;
  const std::string lengthField = body.find("max_completion_tokens") ? "max_completion_tokens" : "max_tokens";
  const std::optional<int> length = body.integer(lengthField, chats ? 1 : 0, INT_MAX);
  request.maxTokens = length.value_or(chats ? model.context : kDefaultCompletionTokens);

  checkRepeatedSuffix(body);
  // The prompts come last, since they take the longest.
  if (chats)
    request.prompts.push_back({encodeMessages(body, model, /*mustFit=*/true), std::nullopt});
  else
    request.prompts = readPrompts(body, model);
  checkContext(request, lengthField, length.value_or(0), model);
  checkTotals(request);
  if (request.echo && model.text.hasTokenizer())
    checkEchoedText(request, model.text.tokenizer());
  const int most = mostTokensToHold(request);
  if (length > most)
    body.refuse(lengthField, "can be at most ", most, " with so many choices and logprobs; lower it, or set `stream`");
  request.maxTokens = std::min(request.maxTokens, most);
  return request;
}

} // namespace mlac::serve
