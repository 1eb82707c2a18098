#include "server/openai/CompletionRequest.h"

#include "server/openai/Messages.h"
#include "server/openai/Prompts.h"
#include "server/openai/StructuredOutput.h"
#include "server/openai/Unsupported.h"

#include <climits>

namespace mlac::serve {
namespace {

constexpr int kDefaultCompletionTokens = 16, kMaxChoicesPerPrompt = 128, kMaxLogprobs = 20;
/// These bound the products of a request's fields, and so its work and the size of its answer.
constexpr int64_t kMaxPromptTokens = 1 << 24, kMaxHeldLogprobs = 1 << 22, kMaxEchoedBytes = 32 * kMiB;
constexpr size_t kMaxStopTokens = 1024, kMaxRepeatedSuffixBytes = kMiB;

void readEnding(const Fields &body, const ServedModel &model, CompletionRequest &request) {
  request.stopTokens = readTokenIds(body.list("stop_token_ids"), "stop_token_ids", model.vocabulary);
  if (request.stopTokens.size() > kMaxStopTokens)
    body.refuse("stop_token_ids", "holds ", request.stopTokens.size(), " ids, more than the limit of ", kMaxStopTokens);
  request.ignoresEos = body.flag("ignore_eos").value_or(false);
  request.includesStop = body.flag("include_stop_str_in_output").value_or(false);
}

std::optional<int> readLogprobs(const Fields &body, bool chats) {
  const int top = body.integer("top_logprobs", 0, kMaxLogprobs).value_or(0);
  const OrderedJson *given = body.find("logprobs");
  if (!chats) {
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
  if (request.echo && request.chats)
    body.refuse("echo", "is not supported in chat; use /v1/completions");
  if (!body.text("suffix").value_or("").empty() && (request.echo || request.chats))
    body.refuse("suffix", "is supported only in /v1/completions, and without `echo`");
  request.logprobs = readLogprobs(body, request.chats);
  request.skipsSpecials = body.flag("skip_special_tokens").value_or(true);
  // Without a tokenizer, the ids are the whole answer.
  request.returnsTokenIds = body.flag("return_token_ids").value_or(!model.text.hasTokenizer());
  request.namesTokensById = body.flag("return_tokens_as_token_ids").value_or(false);

  const Fields options = body.nested("stream_options");
  request.streamsFinalUsage = options.flag("include_usage").value_or(false);
  request.streamsRunningUsage = options.flag("continuous_usage_stats").value_or(false) && request.streamsFinalUsage;
}

/// Each prompt is tokenised with the suffix, so this must be known before any is.
void checkRepeatedSuffix(const Fields &body) {
  const OrderedJson *prompts = body.find("prompt");
  if (!prompts || !prompts->is_array() || prompts->size() < 2 || !prompts->front().is_string())
    return;
  if (const size_t bytes = prompts->size() * body.text("suffix").value_or("").size(); bytes > kMaxRepeatedSuffixBytes)
    body.refuse("suffix", "times the number of prompts is ", bytes, " bytes, more than the limit of ",
                kMaxRepeatedSuffixBytes, "; send fewer prompts at a time");
}

/// `answerField` asks for `answerTokens`, which is 0 where the answer may be as short as the context makes it.
void checkContext(const CompletionRequest &request, const std::string &answerField, int answerTokens,
                  const ServedModel &model) {
  for (const Prompt &prompt : request.prompts) {
    const int64_t length = std::ssize(prompt.tokens);
    checkPromptLength(length, std::min(request.maxTokens, 1), "prompt", model);
    if (length + answerTokens > model.context)
      refuseLength(answerField, length,
                   concat(", so `", answerField, "` can be at most ", model.context - length, ", not ", answerTokens),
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

/// All but the prompts and the length.
CompletionRequest readOptions(const Fields &body, bool chats, const ServedModel &model) {
  refuseUnsupported(body);
  CompletionRequest request;
  request.chats = chats;
  request.choicesPerPrompt = body.integer("n", 1, kMaxChoicesPerPrompt).value_or(1);
  if (body.integer("best_of", 1, INT_MAX).value_or(1) > request.choicesPerPrompt)
    body.refuse("best_of", "above `n` is not supported");
  readCommonOptions(body, "stop", model, request);
  readEnding(body, model, request);
  readPresentation(body, model, request);
  return request;
}

std::string lengthFieldOf(const Fields &body) {
  return body.find("max_completion_tokens") ? "max_completion_tokens" : "max_tokens";
}

void checkAsAWhole(const Fields &body, CompletionRequest &request) {
  if (request.grammar && request.ignoresEos)
    body.refuse("ignore_eos", "does not go with `", request.grammar->field, "`, which ends the answer");
  checkTotals(request);
  const std::string lengthField = lengthFieldOf(body);
  const int most = mostTokensToHold(request);
  if (body.find(lengthField) && request.maxTokens > most)
    body.refuse(lengthField, "can be at most ", most, " with so many choices and logprobs; lower it, or set `stream`");
  request.maxTokens = std::min(request.maxTokens, most);
}

} // namespace

CompletionRequest readCompletionRequest(const Fields &body, const ServedModel &model) {
  CompletionRequest request = readOptions(body, /*chats=*/false, model);
  const std::optional<int> length = body.integer(lengthFieldOf(body), 0, INT_MAX);
  request.maxTokens = length.value_or(kDefaultCompletionTokens);
  if (!body.list("tools").empty())
    body.refuse("tools", "is not supported with a raw prompt; use /v1/chat/completions");
  Toolbox noTools;
  readOpenAiToolChoice(body, noTools, [](const Fields &) { return std::string(); });
  if (std::optional<OutputFormat> output = readStructuredOutput(body))
    request.grammar = WantedGrammar{output->field, std::move(output->spec)};

  checkRepeatedSuffix(body);
  // The prompts come last, since they take the longest.
  request.prompts = readPrompts(body, model);
  checkContext(request, lengthFieldOf(body), length.value_or(0), model);
  checkAsAWhole(body, request);
  if (request.echo && model.text.hasTokenizer())
    checkEchoedText(request, model.text.tokenizer());
  return request;
}

CompletionRequest readChatRequest(const Fields &body, const ServedModel &model) {
  CompletionRequest request = readOptions(body, /*chats=*/true, model);
  const int length = body.integer(lengthFieldOf(body), 1, INT_MAX).value_or(INT_MAX);
  readChat(body, model).complete(request);
  request.maxTokens = std::min(length, model.context - static_cast<int>(request.promptOf(0).tokens.size()));
  checkAsAWhole(body, request);
  return request;
}

} // namespace mlac::serve
