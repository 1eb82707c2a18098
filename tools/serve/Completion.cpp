#include "tools/serve/Completion.h"

#include "tools/serve/AnswerFormat.h"

namespace mlac::serve {
namespace {

std::string asEvent(const Reply &reply) { return "data: " + serialise(reply) + "\n\n"; }

class Completion {
public:
  Completion(const CompletionRequest &request, Clock::time_point arrival, const ServedModel &model, Metrics &metrics)
      : request(request), format(request, model), metrics(metrics), lastTokenTimes(request.choices(), arrival) {
    choices.reserve(request.choices());
    for (int index = 0; index < request.choices(); ++index)
      choices.emplace_back(request, index, model);
    for (const Prompt &prompt : request.prompts)
      usage.promptTokens += std::ssize(prompt.tokens);
  }

  std::vector<Job> jobs() const {
    std::vector<Job> all;
    all.reserve(choices.size());
    for (const Choice &choice : choices)
      all.push_back(choice.job());
    return all;
  }

  Reply whole(Ticket &ticket) {
    while (!ticket.done())
      for (Event &event : ticket.take(kPatience))
        add(std::move(event));
    std::vector<Piece> pieces;
    pieces.reserve(choices.size());
    for (Choice &choice : choices)
      pieces.push_back(choice.take());
    return format.whole(pieces, usage);
  }

  /// Sends all but the closing event.
  void stream(Ticket &ticket, Exchange &exchange) {
    while (!ticket.done())
      if (const std::string chunks = toChunks(ticket.take(kPatience)); !chunks.empty())
        exchange.stream(chunks, /*last=*/false);
    if (request.streamsFinalUsage)
      exchange.stream(asEvent(format.usageChunk(usage)), /*last=*/false);
  }

private:
  /// Nothing depends on it: a cancellation ends the wait too.
  static constexpr std::chrono::minutes kPatience{1};

  void add(Event event) {
    Choice &choice = choices[event.job];
    if (event.kind == Event::Kind::Token) {
      ++usage.completionTokens;
      const Clock::time_point now = Clock::now();
      metrics.observe(choice.generatedTokens() == 0 ? Metrics::Latency::FirstToken : Metrics::Latency::BetweenTokens,
                      now - std::exchange(lastTokenTimes[event.job], now));
    }
    // A prompt counts once, however many choices it has.
    if (event.kind == Event::Kind::Finish && event.job % request.choicesPerPrompt == 0)
      usage.cachedTokens += event.cachedTokens;
    choice.add(std::move(event));
  }

  /// A chunk for each token. The last token of a choice carries its finish reason.
  std::string toChunks(std::vector<Event> events) {
    std::string chunks;
    for (size_t i = 0; i < events.size(); ++i) {
      const int index = events[i].job;
      const bool finishFollows =
          i + 1 < events.size() && events[i + 1].job == index && events[i + 1].kind == Event::Kind::Finish;
      const bool makesChunk = events[i].kind != Event::Kind::PromptToken && !finishFollows;
      add(std::move(events[i]));
      if (!makesChunk)
        continue;
      const Piece piece = choices[index].take();
      const int64_t promptTokens = std::ssize(request.promptOf(index).tokens);
      if (piece.isFirst && request.endpoint == Endpoint::Chat)
        chunks += asEvent(format.roleChunk(index, {promptTokens, 0, 0}));
      const int cachedTokens = piece.ending ? piece.ending->cachedTokens : 0;
      chunks += asEvent(format.chunk(index, piece, {promptTokens, cachedTokens, choices[index].generatedTokens()}));
    }
    return chunks;
  }

  const CompletionRequest &request;
  const AnswerFormat format;
  Metrics &metrics;
  std::vector<Choice> choices;
  std::vector<Clock::time_point> lastTokenTimes;
  Usage usage;
};

} // namespace

void complete(const CompletionRequest &request, Clock::time_point arrival, const ServedModel &model,
              Scheduler &scheduler, Metrics &metrics, Exchange &exchange) {
  Completion completion(request, arrival, model, metrics);
  const auto ticket = std::make_shared<Ticket>(scheduler.submit(completion.jobs()));
  exchange.whenAbandoned([weak = std::weak_ptr(ticket)] {
    if (const std::shared_ptr<Ticket> held = weak.lock())
      held->cancel();
  });

  if (!request.streams) {
    HttpResponse response = jsonResponse(completion.whole(*ticket));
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
                        ""});
  try {
    completion.stream(*ticket, exchange);
    metrics.observe(Metrics::Latency::Request, Clock::now() - arrival);
  } catch (const std::exception &) {
    exchange.stream(asEvent(describeError(currentApiError())), /*last=*/false);
  }
  exchange.stream("data: [DONE]\n\n", /*last=*/true);
}

} // namespace mlac::serve
