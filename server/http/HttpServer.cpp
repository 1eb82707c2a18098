#include "server/http/HttpServer.h"

#include "server/http/Connection.h"
#include "support/File.h"

#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

#include <algorithm>
#include <csignal>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

namespace mlac::serve {
namespace {

constexpr auto kSweepInterval = std::chrono::milliseconds(250);
/// A connection keeps its place for this long, however full the server is, since its request may be on the way.
constexpr auto kGraceTime = std::chrono::seconds(1);

/// Returns a descriptor that becomes readable at the first SIGTERM or SIGINT. The second ends the process from within
/// its handler, which no busy thread can delay. Asio's `signal_set` would need its loop to be running.
int catchSignals() {
  static const int event = eventfd(0, EFD_CLOEXEC);
  static std::atomic_flag hasCome;
  if (event < 0)
    fail("cannot wait for signals: ", lastSystemError());
  for (const int signal : {SIGTERM, SIGINT})
    (void)std::signal(signal, [](int) {
      if (hasCome.test_and_set())
        std::_Exit(0);
      eventfd_write(event, 1);
    });
  return fcntl(event, F_DUPFD_CLOEXEC, 0); // the handler's own stays open
}

/// Raises the limit on open files to what `wanted` connections need, and returns how many it then allows.
size_t allowConnections(rlim_t wanted) {
  constexpr rlim_t kOtherFiles = 64; // a GPU's driver takes about 40
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  const rlimit raised = {std::clamp(wanted + kOtherFiles, files.rlim_cur, files.rlim_max), files.rlim_max};
  const rlim_t limit = setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : files.rlim_cur;
  return std::min(wanted, limit - std::min(kOtherFiles, limit / 2));
}

} // namespace

class HttpServer::Listener {
public:
  explicit Listener(HttpOptions chosen) : options(std::move(chosen)) {
    claimPort([&] {
      // For a name such as localhost, clients are likelier to try IPv4.
      const auto found = Tcp::resolver(io).resolve(options.host, std::to_string(options.port), Tcp::resolver::passive);
      Tcp::endpoint endpoint = *found.begin();
      for (const auto &entry : found)
        if (!endpoint.address().is_v4() && entry.endpoint().address().is_v4())
          endpoint = entry.endpoint();
      acceptor.open(endpoint.protocol());
      acceptor.set_option(Tcp::acceptor::reuse_address(true));
      acceptor.bind(endpoint);
    });
  }

  bool isLoopback() const { return acceptor.local_endpoint().address().is_loopback(); }

  std::string listen() {
    claimPort([&] { acceptor.listen(options.maxConnections); });
    signals.assign(catchSignals());
    return concat("http://", acceptor.local_endpoint());
  }

  void run(HttpHandler &handler) {
    site.handler = &handler;
    std::vector<std::string> hosts = options.allowedHosts;
    hosts.push_back(hostOf(options.host).value_or(""));
    site.access = std::make_unique<WebAccess>(options.allowedOrigins, hosts, isLoopback() && !handler.requiresKey());
    site.workers = std::make_unique<Workers>();
    accept();
    sweep();
    signals.async_wait(asio::posix::descriptor_base::wait_read, [this](ErrorCode) { drain(); });
    std::exception_ptr failure;
    try {
      io.run();
    } catch (...) {
      failure = std::current_exception();
    }
    // The workers use the handler, so none may outlast this call.
    forEachConnection([](Connection &connection) { connection.close(); });
    site.workers.reset();
    if (failure)
      std::rethrow_exception(failure);
  }

  void stopAfter(Clock::duration delay) {
    asio::post(io, [this, time = Clock::now() + delay] { stopTime = std::min(stopTime, time); });
  }

private:
  template <class Step> void claimPort(const Step &step) {
    try {
      step();
    } catch (const boost::system::system_error &error) {
      fail("cannot listen on ", options.host, " port ", options.port, ": ", error.code().message(),
           "; choose another --port or --host");
    }
  }

  /// `visit` may close the connection.
  template <class Visit> void forEachConnection(const Visit &visit) {
    for (const auto &connection : std::vector(site.connections.begin(), site.connections.end()))
      visit(*connection);
  }

  void accept() {
    accepting = true;
    acceptor.async_accept([this](ErrorCode error, Tcp::socket socket) {
      accepting = false;
      if (error || site.stopping) // the next sweep tries again
        return;
      if (site.connections.size() >= maxConnections)
        closeLongestWaiting();
      std::make_shared<Connection>(site, std::move(socket))->open();
      if (site.connections.size() <= maxConnections)
        accept();
    });
  }

  /// So that silent clients cannot fill every place.
  void closeLongestWaiting() {
    const auto found = std::ranges::find(site.connections, false, &Connection::isAnswering);
    if (found != site.connections.end() && Clock::now() - (*found)->waitingSince() >= kGraceTime)
      std::shared_ptr(*found)->close(); // a copy, since the list's own ends with the call
  }

  /// So that slow clients cannot fill the memory.
  void limitBuffers() {
    int64_t total = 0;
    for (const std::shared_ptr<Connection> &connection : site.connections)
      total += static_cast<int64_t>(connection->bufferedBytes());
    if (total <= options.maxBufferedBytes)
      return;
    std::vector largestFirst(site.connections.begin(), site.connections.end());
    std::ranges::sort(largestFirst, std::greater(), &Connection::bufferedBytes);
    for (auto connection = largestFirst.begin(); total > options.maxBufferedBytes; ++connection) {
      total -= static_cast<int64_t>((*connection)->bufferedBytes());
      (*connection)->shed();
    }
  }

  /// One timer for all, since a stream moves its deadline with every token.
  void sweep() {
    forEachConnection([now = Clock::now()](Connection &connection) { connection.enforceDeadline(now); });
    limitBuffers();
    if (Clock::now() >= stopTime)
      drain();
    if (site.connections.size() > maxConnections)
      closeLongestWaiting();
    if (!accepting && !site.stopping && site.connections.size() <= maxConnections)
      accept();
    timer.expires_after(kSweepInterval);
    timer.async_wait([this](ErrorCode) { sweep(); });
  }

  void drain() {
    site.stopping = true;
    acceptor.close();
    forEachConnection([](Connection &connection) {
      if (!connection.isAnswering())
        connection.close();
    });
    if (site.connections.empty())
      io.stop();
  }

  const HttpOptions options;
  const size_t maxConnections = allowConnections(options.maxConnections);
  asio::io_context io{1};
  Tcp::acceptor acceptor{io};
  asio::posix::stream_descriptor signals{io};
  asio::steady_timer timer{io};
  Site site{io, options};
  Clock::time_point stopTime = kNever;
  bool accepting = false;
};

HttpServer::HttpServer(const HttpOptions &options) : listener(std::make_unique<Listener>(options)) {}
HttpServer::~HttpServer() = default;

bool HttpServer::isLoopback() const { return listener->isLoopback(); }
std::string HttpServer::listen() { return listener->listen(); }
void HttpServer::run(HttpHandler &handler) { listener->run(handler); }
void HttpServer::stopAfter(Clock::duration delay) { listener->stopAfter(delay); }

} // namespace mlac::serve
