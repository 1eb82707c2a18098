#include "server/openai/Completion.h"

#include "server/openai/AnswerFormat.h"

namespace mlac::serve {
namespace {

void sendEvent(Rope json, Exchange &exchange) {
  Rope event;
  (event << "data: ").splice(json);
  event << "\n\n";
  exchange.stream(std::move(event), /*last=*/false);
}

class Completion {
public:
  Completion(const CompletionRequest &request, Clock::time_point arrival, const ServedModel &model, Metrics &metrics,
             Exchange &exchange)
      : request(request), arrival(arrival), rules(request, model), format(request, model), metrics(metrics),
        exchange(exchange) {
    for (const Prompt &prompt : request.prompts)
      usage.promptTokens += std::ssize(prompt.tokens);
  }

  std::vector<Job> jobs() const { return rules.jobs(); }

  Rope whole(Ticket &ticket) {
    std::vector<Rope> choices(request.choices());
    while (!ticket.done())
      for (Event &event : ticket.take(kPatience)) {
        const int index = event.job;
        if (ChoiceDraft &draft = add(std::move(event)).draft; draft.ending) {
          choices[index] = format.describeChoice(index, std::move(draft));
          underWay.erase(index);
        }
      }
    return format.whole(choices, usage);
  }

  /// Sends all but the closing event.
  void stream(Ticket &ticket) {
    while (!ticket.done())
      sendChunks(ticket.take(kPatience));
    if (request.streamsFinalUsage)
      sendEvent(format.usageChunk(usage), exchange);
  }

private:
  /// Nothing depends on it: a cancellation ends the wait too.
  static constexpr std::chrono::minutes kPatience{1};

  /// A choice, from its first event to its last.
  struct Progress {
    Progress(const ChoiceRules &rules, int index, Clock::time_point arrival)
        : choice(rules, index), lastTokenTime(arrival) {}

    CompletionChoice choice;
    ChoiceDraft draft;
    Clock::time_point lastTokenTime;
  };

  Progress &add(Event event) {
    if (exchange.isAbandoned())
      fail("the client has left");
    Progress &progress = underWay.try_emplace(event.job, rules, event.job, arrival).first->second;
    if (event.kind == Event::Kind::Token) {
      ++usage.completionTokens;
      const Clock::time_point now = Clock::now();
      const bool isFirst = progress.choice.generatedTokens() == 0;
      metrics.observe(isFirst ? Metrics::Latency::FirstToken : Metrics::Latency::BetweenTokens,
                      now - std::exchange(progress.lastTokenTime, now));
    }
    // A prompt counts once, however many choices it has.
    if (event.kind == Event::Kind::Finish && event.job % request.choicesPerPrompt == 0)
      usage.cachedTokens += event.cachedTokens;
    format.add(progress.choice.add(std::move(event)), progress.draft);
    return progress;
  }

  /// A chunk for each token. The last token of a choice carries its finish reason.
  void sendChunks(std::vector<Event> events) {
    for (size_t i = 0; i < events.size(); ++i) {
      const int index = events[i].job;
      const bool endFollows = i + 1 < events.size() && events[i + 1].job == index &&
                              events[i + 1].kind == Event::Kind::Finish && events[i + 1].reason != FinishReason::Failed;
      const bool makesChunk = events[i].kind != Event::Kind::PromptToken && !endFollows;
      Progress &progress = add(std::move(events[i]));
      if (!makesChunk)
        continue;
      ChoiceDraft draft = std::exchange(progress.draft, {});
      const Usage soFar = {std::ssize(request.promptOf(index).tokens), draft.ending ? draft.ending->cachedTokens : 0,
                           progress.choice.generatedTokens()};
      if (draft.ending)
        underWay.erase(index);
      if (draft.isFirst && request.endpoint == Endpoint::Chat)
        sendEvent(format.roleChunk(index, {soFar.promptTokens, 0, 0}), exchange);
      sendEvent(format.chunk(index, std::move(draft), soFar), exchange);
    }
  }

  const CompletionRequest &request;
  const Clock::time_point arrival;
  const ChoiceRules rules;
  const AnswerFormat format;
  Metrics &metrics;
  Exchange &exchange;
  std::map<int, Progress> underWay;
  Usage usage;
};

} // namespace

void complete(const CompletionRequest &request, Clock::time_point arrival, const ServedModel &model,
              Scheduler &scheduler, Metrics &metrics, Exchange &exchange) {
  Completion completion(request, arrival, model, metrics, exchange);
  Ticket ticket = scheduler.submit(completion.jobs());
  const std::stop_callback whenAbandoned(exchange.abandonment(), [&] { ticket.cancel(); });

  if (!request.streams) {
    HttpResponse response = writtenResponse(completion.whole(ticket));
    metrics.observe(Metrics::Latency::Request, Clock::now() - arrival);
    metrics.countResponse(Status::Ok);
    return exchange.respond(std::move(response));
  }

  metrics.countResponse(Status::Ok);
  // The last header keeps a proxy such as nginx from holding the events back.
  exchange.beginStream({Status::Ok,
                        {{"Content-Type", "text/event-stream; charset=utf-8"},
                         {"Cache-Control", "no-cache"},
                         {"X-Accel-Buffering", "no"}},
                        {}});
  try {
    completion.stream(ticket);
    metrics.observe(Metrics::Latency::Request, Clock::now() - arrival);
  } catch (const std::exception &) {
    sendEvent(serialise(describeError(currentApiError())), exchange);
  }
  exchange.stream(std::string("data: [DONE]\n\n"), /*last=*/true);
}

} // namespace mlac::serve
