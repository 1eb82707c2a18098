#include "server/Api.h"

#include "server/anthropic/Messages.h"
#include "server/openai/CompletionWriter.h"
#include "server/openai/TokenizerRoutes.h"
#include "server/page/Page.h"
#include "server/responses/Responses.h"
#include "text/tokenizer/OrderedJson.h"

#include <ctime>
#include <strings.h>

namespace mlac::serve {
namespace {

/// Its time depends on the length of `given` alone.
bool equalsSecret(std::string_view given, std::string_view secret) {
  volatile size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i)
    difference = difference | static_cast<uint8_t>(given[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

bool presentsKey(const std::string &authorization, std::string_view key) {
  constexpr std::string_view kScheme = "Bearer ";
  return strncasecmp(authorization.c_str(), kScheme.data(), kScheme.size()) == 0 &&
         equalsSecret(std::string_view(authorization).substr(kScheme.size()), key);
}

/// Thrown for a path that exists under another method.
struct WrongMethod : ApiError {
  WrongMethod(const HttpRequest &request, std::string_view method)
      : ApiError(Status::MethodNotAllowed, concat(excerpt(request.path), " takes ", method, " requests")),
        allowed(method) {}

  std::string allowed;
};

/// Each API has its own format for errors.
HttpResponse errorResponseTo(const HttpRequest &request, const ApiError &error) {
  const bool isAnthropics = request.path.starts_with("/v1/messages");
  return errorResponse(error, isAnthropics ? describeAnthropicError(error) : describeError(error));
}

} // namespace

Api::Api(ServedModel model, Scheduler &scheduler, Reply tokenizerInfo, std::string key,
         std::function<void()> onDeviceFailure)
    : model(std::move(model)), scheduler(scheduler), tokenizerInfo(std::move(tokenizerInfo)), key(std::move(key)),
      onDeviceFailure(std::move(onDeviceFailure)), started(std::time(nullptr)),
      generator(this->model, scheduler, metrics) {}

bool Api::admits(const HttpRequest &request) const {
  return key.empty() || presentsKey(request.authorization, key) || equalsSecret(request.apiKey, key);
}

std::optional<HttpResponse> Api::screen(const HttpRequest &head) {
  if (head.path == "/health" || admits(head) || findPageFile(head))
    return std::nullopt;
  return turnAway(head, {Status::Unauthorized,
                         "the API key is missing or wrong; send `Authorization: Bearer KEY` or `X-Api-Key: KEY`", "",
                         "invalid_api_key"});
}

HttpResponse Api::refusal(const HttpRequest &head, Status status, const std::string &message) {
  return turnAway(head, {status, message});
}

HttpResponse Api::turnAway(const HttpRequest &head, const ApiError &error) {
  metrics.countResponse(error.status);
  log.add(head, {Clock::now(), error.status});
  return errorResponseTo(head, error);
}

void Api::answer(HttpRequest request, Exchange &exchange) {
  RequestRecord record = {request.arrival};
  HttpResponse response;
  try {
    response = route(request, exchange, record);
  } catch (const WrongMethod &error) {
    response = errorResponseTo(request, error);
    response.headers.emplace_back("Allow", error.allowed);
  } catch (const std::exception &) {
    response = errorResponseTo(request, currentApiError());
  }
  record.status = std::max(record.status, response.status);
  record.wasAbandoned = exchange.isAbandoned();
  log.add(request, record);
  if (record.isStreaming) {
    exchange.stream(std::move(response.body), /*last=*/true);
  } else if (!record.wasAbandoned) {
    metrics.countResponse(response.status);
    exchange.respond(std::move(response));
  }
  if (scheduler.failure())
    onDeviceFailure();
}

template <class Read> auto Api::readBody(HttpRequest &request, const Exchange &exchange, const Read &read) {
  const std::stop_token stop = exchange.abandonment();
  const LargeBodies::Turn turn(largeBodies, request.body.size(), stop);
  // A schema's keys must keep their order, in the prompt and in the answer.
  OrderedJson json = parseStrictOrderedObject(std::exchange(request.body, {}), "the request's body", stop);
  Fields body(json, "", stop);
  Fields::Names used;
  body.noteFieldsIn(used);
  if (const std::optional<std::string_view> name = body.text("model"); name && !name->empty())
    checkModelName(*name);
  auto result = read(body, model);
  for (const auto &[name, value] : json.items())
    if (!value.is_null() && !used.contains(name) && !log.nameIgnoredField(name))
      break;
  for (OrderedJson &value : json)
    value.clear(); // the destructor would move each id of a prompt twice
  return result;
}

HttpResponse Api::route(HttpRequest &request, Exchange &exchange, RequestRecord &record) {
  const auto is = [&](std::string_view method, std::string_view path) {
    if (request.path == path && request.method != method)
      throw WrongMethod(request, method);
    return request.path == path;
  };
  const auto replyWith = [&](const auto &handle) { return writtenResponse(readBody(request, exchange, handle)); };
  const auto generateWith = [&](const auto &read, const auto &makeWriter) {
    const auto asked = readBody(request, exchange, read);
    return writtenResponse(generator.run(asked, *makeWriter(asked, model), exchange, record));
  };

  if (is("POST", "/v1/chat/completions"))
    return generateWith(readChatRequest, makeCompletionWriter);
  if (is("POST", "/v1/completions"))
    return generateWith(readCompletionRequest, makeCompletionWriter);
  if (is("POST", "/v1/responses"))
    return generateWith(readResponsesRequest, makeResponsesWriter);
  if (is("POST", "/v1/messages"))
    return generateWith(readMessagesRequest, makeMessagesWriter);
  if (is("POST", "/v1/messages/count_tokens"))
    return replyWith(countTokens);
  if (is("POST", "/tokenize"))
    return replyWith(tokenize);
  if (is("POST", "/detokenize"))
    return replyWith(detokenize);
  if (is("GET", "/tokenizer_info")) {
    std::ignore = model.text.tokenizer(); // says why, where there is none
    return jsonResponse(tokenizerInfo);
  }
  if (is("GET", "/v1/models"))
    return jsonResponse({{"object", "list"}, {"data", Reply::array({describeModel()})}});
  if (constexpr std::string_view kModel = "/v1/models/"; request.path.starts_with(kModel) && is("GET", request.path)) {
    checkModelName(request.path.substr(kModel.size()));
    return jsonResponse(describeModel());
  }
  if (std::optional<HttpResponse> file = findPageFile(request))
    return std::move(*file);
  if (is("GET", "/health")) {
    if (const std::optional<std::string> failure = findFailure()) // it may name a file
      throw ApiError(Status::Unavailable, "the model has failed" + (admits(request) ? ": " + *failure : ""));
    return HttpResponse();
  }
  if (is("GET", "/metrics"))
    return HttpResponse{Status::Ok,
                        {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}},
                        metrics.render(model.name, scheduler.counters())};
  throw ApiError(Status::NotFound, concat("there is no route ", excerpt(request.path),
                                          "; the APIs are at /v1/chat/completions, /v1/completions, "
                                          "/v1/responses and /v1/messages"));
}

/// Weights can change while no step runs that would notice.
std::optional<std::string> Api::findFailure() const {
  try {
    model.artifact.checkWeightsUnchanged();
  } catch (const Error &error) {
    return error.what();
  }
  return scheduler.failure();
}

void Api::checkModelName(std::string_view name) const {
  if (name != model.name && !model.answersToAnyName)
    throw ApiError(Status::NotFound,
                   concat("the model ", excerpt(name), " does not exist; this server has \"", model.name, '"'), "model",
                   "model_not_found");
}

Reply Api::describeModel() const {
  return {{"id", model.name},
          {"object", "model"},
          {"created", started},
          {"owned_by", "mlac"},
          {"root", model.text.name()},
          {"parent", nullptr},
          {"max_model_len", model.context}};
}

} // namespace mlac::serve
