// mlac-serve: serves an artifact behind OpenAI's and Anthropic's APIs.
#include "runtime/engine/Followers.h"
#include "runtime/session/ArtifactText.h"
#include "server/Api.h"
#include "server/http/WebAccess.h"
#include "server/openai/TokenizerRoutes.h"
#include "text/chat/TemplateTraits.h"
#include "tools/ChatFlags.h"
#include "tools/DraftFlags.h"
#include "tools/MemoryFlags.h"
#include "tools/ModelName.h"
#include "tools/ToolMain.h"

#include <cmath>
#include <csignal>
#include <iostream>

using namespace mlac;
using namespace mlac::serve;

namespace {

/// After the model has failed, clients and monitors get this long to learn why. Then a supervisor can start it anew.
constexpr auto kTimeToReportFailure = std::chrono::seconds(10);

struct Arguments {
  ModelName model;
  std::optional<std::string> apiKey, modelName;
  HttpOptions http;
  ChatOverrides chat;
  DeviceOptions device;
  SchedulerOptions scheduler;
};

/// Each use of the flag adds what `read` makes of its value.
CLI::Option *addAllowance(CLI::App &app, const std::string &name, std::vector<std::string> &allowed,
                          std::optional<std::string> (*read)(std::string_view), const std::string &example,
                          const std::string &help) {
  const auto add = [=, &allowed](const std::vector<std::string> &texts) {
    for (const std::string &text : texts) {
      const std::optional<std::string> value = read(text);
      if (!value)
        throw CLI::ValidationError(name, concat("'", text, "' is neither * nor of the form ", example));
      allowed.push_back(*value);
    }
  };
  return app.add_option_function<std::vector<std::string>>(name, add, help)->allow_extra_args(false);
}

void declareOptions(CLI::App &app, Arguments &arguments) {
  const auto addCount = [&](const std::string &name, auto &value, int lowest, int highest, const std::string &help) {
    return app.add_option(name, value, help)->check(CLI::Range(lowest, highest).description(""));
  };
  HttpOptions &http = arguments.http;
  SchedulerOptions &scheduler = arguments.scheduler;

  app.add_option("--host", http.host, "The address to listen on")->capture_default_str();
  addCount("--port", http.port, 0, 65535, "The port to listen on; 0 picks a free one")->capture_default_str();
  app.add_option("--api-key", arguments.apiKey, "Require this key on every route but /health (default: $MLAC_API_KEY)");
  // CLI11's `envname` would take an empty variable for none.
  if (const char *key = std::getenv("MLAC_API_KEY")) // NOLINT(concurrency-mt-unsafe): there is one thread yet
    arguments.apiKey = key;
  addAllowance(app, "--allow-origin", http.allowedOrigins, readAllowedOrigin, "https://example.com:8443",
               "Serve web pages from this origin too; may be repeated")
      ->type_name("ORIGIN");
  addAllowance(app, "--allow-host", http.allowedHosts, readAllowedHost, "example.com",
               "Answer under this host name too; may be repeated")
      ->type_name("NAME");
  app.add_option("--served-model-name", arguments.modelName, "The model's only name (default: the checkpoint's)");
  addChatFlags(app, arguments.chat);

  declareMemoryOptions(app, arguments.device);
  addCount("--context", scheduler.context, 1, 1 << 30,
           "The most tokens in a prompt and its answer (default: the model's limit, or what fits)");
  addCount("--cache-tokens", scheduler.cacheTokens, 1, 1 << 30, "The cache's size (default: what the memory leaves)");
  app.add_flag_callback(
      "--no-prefix-cache", [&] { scheduler.sharePrefixes = false; }, "Compute every prompt from its start");
  declareDraftOptions(app, scheduler.drafts);
  addCount("--threads", arguments.device.threads, 1, 1024, "CPU threads (default: all that are available)");
  addCount("--device", arguments.device.index, 0, 1 << 16, "Which GPU to use; further ranks take the next ones")
      ->capture_default_str();

  addCount("--max-running", scheduler.maxRunning, 1, 4096, "Sequences in one step")->capture_default_str();
  addCount("--max-waiting", scheduler.maxWaiting, 0, 1 << 20, "Further sequences that may wait")->capture_default_str();
  addSize(app, "--max-body", http.maxBodyBytes, "The largest request (default " + formatBytes(http.maxBodyBytes) + ")");
  addSize(app, "--max-buffered", http.maxBufferedBytes,
          "Unfinished requests and unread answers together (default " + formatBytes(http.maxBufferedBytes) + ")");
  addCount("--max-connections", http.maxConnections, 1, 1 << 20, "Open connections")->capture_default_str();
  addCount("--client-timeout", http.timeoutSeconds, 1, 86400, "Seconds after which a stalled client is dropped")
      ->capture_default_str();
}

void checkUsage(const Arguments &arguments) {
  // What an unset shell variable leaves behind must not open the server to all.
  if (const std::optional<std::string> &key = arguments.apiKey;
      key && (key->empty() || std::ranges::any_of(*key, [](uint8_t byte) { return byte <= ' ' || byte > '~'; })))
    throw CLI::ValidationError("the API key must be printable ASCII without spaces, and not empty");
  if (arguments.http.maxBodyBytes > arguments.http.maxBufferedBytes)
    throw CLI::ValidationError("--max-body is larger than --max-buffered");
  if (arguments.http.host.empty())
    throw CLI::ValidationError("--host is empty; 0.0.0.0 listens on every address");
  if (arguments.modelName && arguments.modelName->empty())
    throw CLI::ValidationError("--served-model-name is empty");
}

void warn(const std::string &message) { std::cerr << "mlac-serve: warning: " << message << '\n'; }

void run(const Arguments &arguments, const Artifact &artifact) {
  // Until the server listens, there is no request to finish.
  for (const int signal : {SIGTERM, SIGINT})
    (void)std::signal(signal, [](int) { std::_Exit(0); });

  HttpServer server(arguments.http);
  const ModelText text(textOf(artifact), arguments.chat);
  for (const std::string &obstacle : text.obstacles())
    warn(obstacle);
  if (!text.knowsChatFormat() && text.templateTraits().describesTools)
    warn("the chat template writes tool calls in no format that mlac knows, so the model's calls may reach clients as "
         "text; --chat-format names one");
  if (!arguments.apiKey && !server.isLoopback())
    warn("there is no --api-key, so anyone who can reach " + arguments.http.host + " can use the model");
  Scheduler scheduler(artifact, arguments.device, arguments.scheduler);
  const SchedulerCapacity &capacity = scheduler.capacity();
  if (capacity.lacksRoomForDraft)
    warn(kNoRoomForDraft);
  EncodingCache encodings;
  Api api({arguments.modelName.value_or(text.name()), !arguments.modelName, artifact, text, artifact.plan().vocabulary,
           capacity.context, capacity.contextLimit, arguments.scheduler.sharePrefixes ? &encodings : nullptr},
          scheduler, describeTokenizer(artifact, text), arguments.apiKey.value_or(""),
          [&] { server.stopAfter(kTimeToReportFailure); });

  std::cerr << "mlac-serve: context " << capacity.context << " tokens, cache " << capacity.cacheTokens << " tokens, "
            << formatBytes(capacity.memoryBytes) << " on " << capacity.device
            << (capacity.gpuExperts
                    ? concat(", ", std::lround(100 * *capacity.gpuExperts), "% of the experts on the GPU")
                    : "")
            << (text.knowsChatFormat() ? concat(", chat format ", text.chatFormat().name) : "") << '\n';
  const std::string address = server.listen();
  std::cout << "listening on " << address << '\n' << std::flush;
  server.run(api);
  if (const std::optional<std::string> failure = scheduler.failure())
    fail("the model failed: ", *failure);
}

} // namespace

int main(int argc, char **argv) {
  CLI::App app("Serves a model behind OpenAI's and Anthropic's APIs, with a chat page at /.", "mlac-serve");
  Arguments arguments;
  declareOptions(app, arguments);
  arguments.model.declare(app);
  return toolMain(app, argc, argv, [&] {
    checkUsage(arguments);
    arguments.scheduler.memoryBytes = arguments.device.memoryBytes;
    const Path folder = arguments.model.artifact(arguments.device.index);
    withArtifact(folder, arguments.device, [&](const Artifact &artifact) { run(arguments, artifact); });
  });
}
