#include "runtime/c/Boundary.h"
#include "runtime/c/Model.h"
#include "runtime/schedule/Generation.h"
#include "text/chat/TextStream.h"

#include <algorithm>
#include <atomic>

using namespace mlac;
using namespace mlac::c;

namespace {

constexpr int kDefaultContext = 4096, kMaxThreads = 1024;
/// A step's rows of logits. At a vocabulary of 129,280 they take 32 MiB of the device's memory.
constexpr int kLogitsRows = 64;

int readContext(const mlac_session_options &options, const Plan &plan) {
  if (std::cmp_greater(options.context, plan.maxContext))
    fail("a context of ", options.context, " tokens is past ", plan.describeContextLimit());
  return options.context > 0 ? static_cast<int>(options.context) : std::min(kDefaultContext, plan.maxContext);
}

DeviceOptions readDevice(const mlac_session_options &options) {
  if (options.threads < 0 || options.threads > kMaxThreads)
    fail("threads must be from 0 to ", kMaxThreads, ", not ", options.threads);
  if (options.device < 0)
    fail("device must not be negative");
  return {.index = options.device, .threads = options.threads};
}

SamplingOptions readSampling(const mlac_sampling *given) {
  const mlac_sampling sampling = readStruct(given, "sampling");
  SamplingOptions options = {.temperature = sampling.temperature,
                             .topK = sampling.top_k,
                             .topP = sampling.top_p == 0 ? 1 : sampling.top_p,
                             .minP = sampling.min_p,
                             .repetitionPenalty = sampling.repetition_penalty == 0 ? 1 : sampling.repetition_penalty,
                             .presencePenalty = sampling.presence_penalty,
                             .frequencyPenalty = sampling.frequency_penalty};
  for (const auto &[token, bias] : arrayOf(sampling.biases, sampling.bias_count, "sampling->biases"))
    options.logitBias[token] = bias;
  if (sampling.has_seed)
    options.seed = sampling.seed;
  return options;
}

std::vector<std::string> readStops(const mlac_generate_options &options) {
  std::vector<std::string> stops;
  for (const char *stop : arrayOf(options.stops, options.stop_count, "options->stops"))
    stops.emplace_back(required(stop, "a stop string"));
  return stops;
}

/// Collects the generated tokens and their text, and decides where they end.
class Answer {
public:
  Answer(const ModelText &model, const mlac_generate_options &options, size_t maxTokens)
      : model(model), options(options), maxTokens(maxTokens), stops(readStops(options)), stream(stops) {
    if (!stops.empty())
      model.tokenizer(); // refuses where there is none
  }

  /// Whether to go on.
  bool add(int token) {
    tokens.push_back(token);
    std::string piece = take(token);
    if (finish == 0 && tokens.size() == maxTokens)
      finish = MLAC_FINISH_LENGTH;
    if (finish != 0)
      piece += stream.finish();
    text += piece;
    if (options.on_token && options.on_token(options.user_data, token, piece.c_str(), piece.size()) != 0 && finish == 0)
      finish = MLAC_FINISH_CANCELLED;
    return finish == 0;
  }

  std::vector<int> tokens;
  std::string text;
  int finish = 0;

private:
  std::string take(int token) {
    if (!options.ignore_end_tokens && model.isEndToken(token)) {
      finish = MLAC_FINISH_END_TOKEN;
      return "";
    }
    if (!model.hasTokenizer())
      return "";
    const std::string_view bytes = model.tokenizer().bytesOf(token);
    const bool isSpecial = model.tokenizer().isSpecial(token); // never part of the text, but it may be a stop string
    std::string piece = isSpecial ? "" : stream.push(bytes);
    if (isSpecial ? std::ranges::find(stops, bytes) != stops.end() : stream.stopped())
      finish = MLAC_FINISH_STOP_STRING;
    return piece;
  }

  const ModelText &model;
  const mlac_generate_options &options;
  size_t maxTokens;
  std::vector<std::string> stops;
  TextStream stream;
};

class Session {
public:
  Session(std::shared_ptr<const Model> shared, const mlac_session_options &options)
      : model(std::move(shared)), context(readContext(options, model->artifact.plan())),
        engine(model->artifact, readDevice(options), {1, context, context, kLogitsRows}) {}

  /// Runs `work` as the session's only call.
  template <class Work> void enter(const Work &work) {
    if (isBusy.test_and_set())
      failMisused("the session is in another call, on another thread or around this callback");
    const std::unique_ptr<std::atomic_flag, void (*)(std::atomic_flag *)> leave(&isBusy,
                                                                                [](auto *flag) { flag->clear(); });
    engine.makeCurrent();
    work();
  }

  void reset() { engine.truncate(sequence, 0); }

  void score(std::span<const int> tokens, size_t rows, std::span<float> logits) {
    checkSequence(tokens, /*newTokens=*/0);
    if (rows == 0 || rows > tokens.size())
      failMisused("rows must be from 1 to the ", tokens.size(), " tokens, not ", rows);
    if (const size_t needed = rows * engine.plan().vocabulary; logits.size() < needed)
      failMisused("the logits need a capacity of ", needed, " floats, not ", logits.size());
    keepCommonStart(tokens, rows);
    const auto append = [&](std::span<const int> more, Outputs outputs) {
      const Request request = {&sequence, more, outputs};
      runRequests(engine, {&request, 1}, [&](std::span<const float> slice) {
        std::ranges::copy(slice, logits.begin());
        logits = logits.subspan(slice.size());
      });
    };
    // One row takes the same steps as a prompt that is continued.
    if (rows > 1 && sequence.length + rows < tokens.size())
      append(tokens.first(tokens.size() - rows).subspan(sequence.length), Outputs::None);
    append(tokens.subspan(sequence.length), rows > 1 ? Outputs::All : Outputs::Last);
  }

  mlac_generation continuePrompt(std::span<const int> prompt, const mlac_generate_options &options) {
    checkSequence(prompt, /*newTokens=*/1);
    const size_t room = context - prompt.size();
    const size_t maxTokens = options.max_tokens > 0 ? std::min(options.max_tokens, room) : room;
    const SamplingOptions sampling = options.sampling ? readSampling(options.sampling) : model->text.samplingDefaults();
    sampling.check(engine.plan().vocabulary);
    Answer answer(model->text, options, maxTokens);

    keepCommonStart(prompt, 1);
    const size_t cachedTokens = sequence.length;
    generate(engine, sequence, prompt, {static_cast<int>(maxTokens), /*ignoreEnd=*/true, sampling}, [&](int token) {
      history.push_back(token);
      return answer.add(token);
    });
    lastTokens = std::move(answer.tokens);
    lastText = std::move(answer.text);
    return {0, lastTokens.data(), lastTokens.size(), lastText.c_str(), lastText.size(), cachedTokens, answer.finish};
  }

private:
  void checkSequence(std::span<const int> tokens, int newTokens) const {
    if (tokens.empty())
      fail("there must be at least one token");
    if (std::ssize(tokens) + newTokens > context)
      fail(tokens.size(), " tokens", newTokens > 0 ? " and an answer" : "", " do not fit the session's context of ",
           context);
    checkTokenIds(tokens, engine.plan());
  }

  /// The last `rows` tokens go in again even if they are cached, since the cache holds no logits.
  void keepCommonStart(std::span<const int> tokens, size_t rows) {
    const size_t common = std::ranges::mismatch(tokens, history).in1 - tokens.begin();
    engine.truncate(sequence, std::min(sequence.length, static_cast<int>(std::min(common, tokens.size() - rows))));
    history.assign(tokens.begin(), tokens.end());
  }

  std::shared_ptr<const Model> model;
  int context;
  Engine engine;
  std::atomic_flag isBusy;
  Sequence sequence;
  std::vector<int> history; ///< the cache holds the first `sequence.length` of these, also after a failure
  std::vector<int> lastTokens;
  std::string lastText;
};

} // namespace

struct mlac_session : Session {
  using Session::Session;
};

mlac_status mlac_session_open(const mlac_model *model, const mlac_session_options *options, mlac_session **session) {
  return guard([&] {
    output(session, "session");
    *session = new mlac_session(required(model, "model")->shared, readStruct(options, "options"));
  });
}

void mlac_session_close(mlac_session *session) { delete session; }

mlac_status mlac_session_reset(mlac_session *session) {
  return guard([&] { required(session, "session")->enter([&] { session->reset(); }); });
}

mlac_status mlac_logits(mlac_session *session, const int32_t *tokens, size_t count, size_t rows, float *logits,
                        size_t capacity) {
  return guard([&] {
    required(session, "session")->enter([&] {
      session->score(arrayOf(tokens, count, "tokens"), rows, arrayOf(logits, capacity, "logits"));
    });
  });
}

mlac_status mlac_generate(mlac_session *session, const int32_t *prompt, size_t count,
                          const mlac_generate_options *options, mlac_generation *generation) {
  return guard([&] {
    if (generation) // a wrong size is refused before the work
      writeStruct({}, generation, "generation");
    required(session, "session")->enter([&] {
      const auto result = session->continuePrompt(arrayOf(prompt, count, "prompt"), readStruct(options, "options"));
      if (generation)
        writeStruct(result, generation, "generation");
    });
  });
}
