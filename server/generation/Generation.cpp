#include "server/generation/Generation.h"

namespace mlac::serve {
namespace {

/// Takes a request's events from the scheduler, and hands each choice's pieces to the writer.
class Relay {
public:
  Relay(const ChoiceRules &rules, AnswerWriter &writer, Metrics &metrics, Exchange &exchange, RequestRecord &record)
      : rules(rules), writer(writer), metrics(metrics), exchange(exchange), record(record) {}

  Rope run(Ticket &ticket) {
    send(writer.open());
    while (!ticket.done()) {
      std::vector<Event> events = ticket.take(kPatience);
      if (events.empty() && record.isStreaming)
        send(writer.keepAlive());
      for (size_t i = 0; i < events.size(); ++i) {
        const bool endFollows = i + 1 < events.size() && events[i + 1].job == events[i].job &&
                                events[i + 1].kind == Event::Kind::Finish &&
                                events[i + 1].reason != FinishReason::Failed;
        add(std::move(events[i]), endFollows);
      }
    }
    metrics.observe(Metrics::Latency::Request, Clock::now() - record.arrival);
    return writer.close(record.usage);
  }

private:
  /// Well within the time after which clients and proxies give a silent stream up.
  static constexpr std::chrono::seconds kPatience{15};

  /// A choice, from its first event to its last.
  struct Progress {
    Progress(const ChoiceRules &rules, int index, Clock::time_point arrival)
        : choice(rules, index), lastTokenTime(arrival) {}

    Choice choice;
    Clock::time_point lastTokenTime;
  };

  void add(Event event, bool endFollows) {
    if (exchange.isAbandoned())
      fail("the client has left");
    const int index = event.job;
    const Event::Kind kind = event.kind;
    Progress &progress = underWay.try_emplace(index, rules, index, record.arrival).first->second;
    if (kind == Event::Kind::Token)
      countToken(progress);
    // A prompt counts once, however many choices it has.
    if (kind == Event::Kind::Finish && index % rules.request.choicesPerPrompt == 0)
      record.usage.cachedTokens += event.cachedTokens;
    Piece piece = progress.choice.add(std::move(event));
    piece.joinsNext = kind == Event::Kind::PromptToken || endFollows;
    if (kind == Event::Kind::Finish)
      underWay.erase(index);
    send(writer.add(index, std::move(piece)));
  }

  void countToken(Progress &progress) {
    const Clock::time_point now = Clock::now();
    if (record.usage.completionTokens++ == 0)
      record.firstToken = now;
    const bool isFirst = progress.choice.generatedTokens() == 0;
    metrics.observe(isFirst ? Metrics::Latency::FirstToken : Metrics::Latency::BetweenTokens,
                    now - std::exchange(progress.lastTokenTime, now));
  }

  void send(Rope bytes) {
    if (!bytes.empty())
      exchange.stream(std::move(bytes), /*last=*/false);
  }

  const ChoiceRules &rules;
  AnswerWriter &writer;
  Metrics &metrics;
  Exchange &exchange;
  RequestRecord &record;
  std::map<int, Progress> underWay;
};

} // namespace

Generator::Generator(const ServedModel &model, Scheduler &scheduler, Metrics &metrics)
    : model(model), scheduler(scheduler), metrics(metrics) {
  if (model.text.hasTokenizer())
    grammars.emplace(model.text.tokenizer(), model.vocabulary, model.endTokens());
}

/// It runs on the request's own thread, after a large body has given up its turn, and so holds nobody else up.
/// `syntax` gets the types of the grammar that compiles.
std::shared_ptr<const Grammar> Generator::compile(const WantedGrammar &wanted, AnswerSyntax &syntax) const {
  if (!grammars)
    refuseField(wanted.field, "needs a tokenizer, and this artifact has none");
  try {
    return grammars->compile(wanted.spec);
  } catch (const Error &error) {
    if (!wanted.looser)
      refuseField(wanted.field, "cannot be enforced: ", error.what());
    syntax.types = wanted.looserTypes;
    return compile({wanted.field, *wanted.looser}, syntax);
  }
}

Rope Generator::run(const GenerationRequest &request, AnswerWriter &writer, Exchange &exchange, RequestRecord &record) {
  AnswerSyntax syntax = request.syntax;
  const std::shared_ptr<const Grammar> grammar = request.grammar ? compile(*request.grammar, syntax) : nullptr;
  const ChoiceRules rules(request, std::move(syntax), model);
  Ticket ticket = scheduler.submit(rules.jobs(grammar.get()));
  const std::stop_callback whenAbandoned(exchange.abandonment(), [&] { ticket.cancel(); });
  for (const Prompt &prompt : request.prompts)
    record.usage.promptTokens += std::ssize(prompt.tokens);
  Relay relay(rules, writer, metrics, exchange, record);
  if (!request.streams)
    return relay.run(ticket);

  record.isStreaming = true;
  metrics.countResponse(Status::Ok);
  exchange.beginStream(eventStream());
  try {
    return relay.run(ticket);
  } catch (const std::exception &) {
    const ApiError error = currentApiError();
    record.status = error.status;
    return writer.closeWith(error);
  }
}

} // namespace mlac::serve
