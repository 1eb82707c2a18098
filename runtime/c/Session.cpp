#include "runtime/session/Session.h"
#include "runtime/c/Boundary.h"
#include "runtime/c/Model.h"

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

DraftOptions::Source readDraft(const mlac_session_options &options) {
  using enum DraftOptions::Source;
  switch (options.draft) {
  case MLAC_DRAFT_AUTO:
    return Auto;
  case MLAC_DRAFT_NONE:
    return None;
  case MLAC_DRAFT_LOOKUP:
    return Lookup;
  case MLAC_DRAFT_MTP:
    return Mtp;
  default:
    failMisused("options->draft is ", options.draft, ", which is no mlac_draft");
  }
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

mlac_finish finishOf(Answer::End end) {
  switch (end) {
  case Answer::End::EndToken:
    return MLAC_FINISH_END_TOKEN;
  case Answer::End::StopString:
    return MLAC_FINISH_STOP_STRING;
  case Answer::End::Cancelled:
    return MLAC_FINISH_CANCELLED;
  case Answer::End::Length:
    break;
  }
  return MLAC_FINISH_LENGTH;
}

/// A session, behind the checks that a C caller needs.
class CheckedSession {
public:
  CheckedSession(std::shared_ptr<const Model> shared, const mlac_session_options &options)
      : model(std::move(shared)), workload(Session::workloadFor(readContext(options, plan()), kLogitsRows)),
        seat(model->runners, readDevice(options), readDraft(options), workload),
        session(seat.runner(), model->text, workload) {}

  /// Runs `work` as the session's only call.
  template <class Work> void enter(const Work &work) {
    if (isBusy.test_and_set())
      failMisused("the session is in another call, on another thread or around this callback");
    const std::unique_ptr<std::atomic_flag, void (*)(std::atomic_flag *)> leave(&isBusy,
                                                                                [](auto *flag) { flag->clear(); });
    work();
  }

  void reset() { session.reset(); }

  void score(std::span<const int> tokens, size_t rows, std::span<float> logits) {
    checkSequence(tokens, /*newTokens=*/0);
    if (rows == 0 || rows > tokens.size())
      failMisused("rows must be from 1 to the ", tokens.size(), " tokens, not ", rows);
    if (const size_t needed = rows * plan().vocabulary; logits.size() < needed)
      failMisused("the logits need a capacity of ", needed, " floats, not ", logits.size());
    session.score(tokens, static_cast<int>(rows), [&](std::span<const float> row) {
      std::ranges::copy(row, logits.begin());
      logits = logits.subspan(row.size());
    });
  }

  mlac_generation continuePrompt(std::span<const int> prompt, const mlac_generate_options &options) {
    checkSequence(prompt, /*newTokens=*/1);
    const size_t room = workload.context - prompt.size();
    const size_t maxTokens = options.max_tokens > 0 ? std::min(options.max_tokens, room) : room;
    const SamplingOptions sampling =
        options.sampling ? readSampling(options.sampling) : SamplingOptions::from(model->text.samplingDefaults());
    last = session.answer(
        prompt, {static_cast<int>(maxTokens), sampling, readStops(options), options.ignore_end_tokens != 0},
        [&](int token, const std::string &piece) {
          return !options.on_token || options.on_token(options.user_data, token, piece.c_str(), piece.size()) == 0;
        });
    return {0,
            last.tokens.data(),
            last.tokens.size(),
            last.text.c_str(),
            last.text.size(),
            static_cast<size_t>(last.cachedTokens),
            finishOf(last.end)};
  }

private:
  const Plan &plan() const { return model->artifact.plan(); }

  void checkSequence(std::span<const int> tokens, int newTokens) const {
    if (tokens.empty())
      fail("there must be at least one token");
    if (std::ssize(tokens) + newTokens > workload.context)
      fail(tokens.size(), " tokens", newTokens > 0 ? " and an answer" : "", " do not fit the session's context of ",
           workload.context);
    checkTokenIds(tokens, plan());
  }

  std::shared_ptr<const Model> model;
  Workload workload;
  RunnerPool::Seat seat;
  Session session;
  std::atomic_flag isBusy;
  Answer last;
};

} // namespace

struct mlac_session : CheckedSession {
  using CheckedSession::CheckedSession;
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
