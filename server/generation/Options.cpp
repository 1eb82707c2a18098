#include "server/generation/Options.h"

#include "text/chat/TextStream.h"
#include "text/tokenizer/Utf8.h"

#include <charconv>
#include <climits>

namespace mlac::serve {
namespace {

constexpr size_t kMaxStopBytes = TextStream::kMaxStopBytes, kMaxBiases = 16384, kMaxSaltBytes = 1024;

std::optional<uint64_t> readSeed(const Fields &body) {
  const OrderedJson *seed = body.find("seed");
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
    // An object of its own, since a search of all the keys for each would be quadratic.
    const OrderedJson alone = {{key, value}};
    if (const std::optional<float> bias = Fields(alone, biases.ownPath()).number(key, -100, 100))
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

std::vector<std::string> readStops(const Fields &body, std::string_view field, const ServedModel &model) {
  const OrderedJson *given = body.find(field);
  if (!given)
    return {};
  std::vector<std::string> stops;
  size_t bytes = 0;
  // To iterate over a single string visits that string.
  for (const OrderedJson &stop : *given) {
    if (!stop.is_string() || given->is_object())
      body.refuse(field, "must be a string or a list of strings, not ", excerpt(*given));
    if (const auto &text = stop.get_ref<const std::string &>(); !text.empty()) {
      stops.push_back(text);
      bytes += text.size();
    }
    if (stops.size() > TextStream::kMaxStops || bytes > kMaxStopBytes)
      body.refuse(field, "is past the limit of ", TextStream::kMaxStops, " strings and ", kMaxStopBytes,
                  " bytes in all");
  }
  if (!stops.empty() && !model.text.hasTokenizer())
    body.refuse(field, "needs a tokenizer, and this artifact has none; use `stop_token_ids`");
  return stops;
}

std::string readCacheSalt(const Fields &body) {
  const std::optional<std::string_view> salt = body.text("cache_salt");
  // What an unset variable leaves behind must not pass for a secret.
  if (salt && (salt->empty() || salt->size() > kMaxSaltBytes))
    body.refuse("cache_salt", "must have 1 to ", kMaxSaltBytes, " bytes, not ", salt->size());
  return std::string(salt.value_or(""));
}

} // namespace

void readCommonOptions(const Fields &body, std::string_view stopField, const ServedModel &model,
                       GenerationRequest &request) {
  request.sampling = readSampling(body, model);
  request.cacheSalt = readCacheSalt(body);
  request.stops = readStops(body, stopField, model);
  request.streams = body.flag("stream").value_or(false);
}

void checkPromptLength(int64_t tokens, int answerTokens, const std::string &field, const ServedModel &model) {
  if (tokens == 0)
    refuseField(field, "is empty, and the model needs at least one token");
  if (tokens + answerTokens > model.context)
    refuseLength(field, tokens, concat("; shorten `", field, "` and leave room for the answer"), model);
}

void refuseFarPastContext(std::string_view text, const std::string &field, const ServedModel &model) {
  constexpr size_t kTokensNearCut = 1024; // may differ from those of the whole text
  const size_t most = model.context + kTokensNearCut;
  for (size_t bytes = 8 * most; model.text.hasTokenizer() && 2 * bytes < text.size(); bytes *= 2) {
    std::string_view start = text.substr(0, bytes);
    start.remove_suffix(unfinishedUtf8(start));
    if (const size_t tokens = model.text.tokenizer().encode(start).size(); tokens > most)
      refuseLength(field, static_cast<int64_t>(tokens),
                   concat(" in its first ", start.size(), " bytes alone; shorten `", field, '`'), model);
  }
}

void refuseLength(const std::string &field, int64_t tokens, const std::string &more, const ServedModel &model) {
  // Clients look for OpenAI's words, "maximum context length", to learn that they must shorten a conversation.
  throw ApiError(Status::BadRequest,
                 concat("this model's maximum context length is ", model.context, " tokens, and the prompt has ",
                        tokens, more, ", to stay within ", model.contextLimit),
                 field, "context_length_exceeded", ApiError::Overflow{tokens, model.context - 1});
}

} // namespace mlac::serve
