// The only file that includes Boost, which is slow to compile.
#include "tools/serve/http/HttpServer.h"

#include "runtime/support/Error.h"
#include "tools/serve/http/Workers.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include <algorithm>
#include <charconv>
#include <list>
#include <sys/resource.h>

namespace mlac::serve {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Tcp = asio::ip::tcp;
using Parser = http::request_parser<http::string_body>;
using ErrorCode = boost::system::error_code;

constexpr size_t kMaxHeaderBytes = 32 * kKiB, kReadBytes = 16 * kKiB, kMaxUnparsedBytes = 2 * kMaxHeaderBytes;
constexpr auto kSweepInterval = std::chrono::milliseconds(250);
/// A connection keeps its place for this long, however full the server is, since its request may be on the way.
constexpr auto kGraceTime = std::chrono::seconds(1);
constexpr auto kNever = Clock::time_point::max();

std::string pathOf(std::string_view target) {
  target = target.substr(0, target.find('?'));
  std::string path;
  while (!target.empty()) {
    const char *const start = target.data();
    uint8_t byte = 0;
    const bool escaped =
        target.size() >= 3 && *start == '%' && std::from_chars(start + 1, start + 3, byte, 16).ptr == start + 3;
    path += escaped ? static_cast<char>(byte) : *start;
    target.remove_prefix(escaped ? 3 : 1);
  }
  return path;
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

class Connection;
using Connections = std::list<std::shared_ptr<Connection>>;

/// What the connections have in common. All of it belongs to the sockets' thread.
struct Site {
  asio::io_context &io;
  const HttpOptions &options;
  HttpHandler *handler = nullptr;
  std::unique_ptr<Workers> workers = nullptr;
  Connections connections = {}; ///< by the time since which each has waited for a request, the longest first
  bool stopping = false;
};

/// A read is always pending, also during an answer: that is how a client is seen to leave.
class Connection : public std::enable_shared_from_this<Connection> {
public:
  Connection(Site &site, Tcp::socket socket) : site(site), socket(std::move(socket)) {}

  void open() {
    place = site.connections.insert(site.connections.end(), shared_from_this());
    ErrorCode ignored;
    std::ignore = socket.set_option(Tcp::no_delay(true), ignored);
    awaitRequest();
    read();
  }

  bool isAnswering() const { return exchange || !sending.empty(); }
  Clock::time_point waitingSince() const { return waitStart; }
  size_t bufferedBytes() const { return (parser ? parser->get().body().size() : 0) + sending.size() + queued.size(); }

  /// Frees what `bufferedBytes` counts.
  void shed() {
    if (isAnswering())
      return close();
    refuse(Status::TooManyRequests, "too many requests are arriving at once (--max-buffered); try again shortly");
  }

  void enforceDeadline(Clock::time_point now) {
    if (now < deadline)
      return;
    if (parser && parser->got_some() && sending.empty())
      refuse(Status::RequestTimeout, concat("the request did not arrive within the limit of ",
                                            site.options.timeoutSeconds, " seconds (--client-timeout)"));
    else
      close();
  }

  void close() {
    if (!socket.is_open())
      return;
    if (exchange)
      std::exchange(exchange, nullptr)->abandon();
    ErrorCode ignored;
    std::ignore = socket.close(ignored);
    site.connections.erase(place);
    if (site.stopping && site.connections.empty())
      site.io.stop();
  }

private:
  void extendDeadline() { deadline = Clock::now() + std::chrono::seconds(site.options.timeoutSeconds); }

  void awaitRequest() {
    site.connections.splice(site.connections.end(), site.connections, place);
    waitStart = Clock::now();
    parser = std::make_unique<Parser>();
    parser->header_limit(kMaxHeaderBytes);
    parser->body_limit(site.options.maxBodyBytes);
    request = {};
    omitsBody = false;
    extendDeadline();
    parse();
  }

  void read() {
    socket.async_read_some(asio::buffer(arrived), [self = shared_from_this()](ErrorCode error, size_t bytes) {
      if (error || !self->socket.is_open())
        self->close();
      else
        self->receive(bytes);
    });
  }

  void receive(size_t bytes) {
    if (parser && parser->is_header_done())
      extendDeadline();
    // A client may send its next request early. One that is far ahead has to send it again on a new connection.
    if (!parser && unparsed.size() > kMaxUnparsedBytes)
      keepAlive = false;
    if (parser || keepAlive)
      unparsed.commit(asio::buffer_copy(unparsed.prepare(bytes), asio::buffer(arrived, bytes)));
    parse();
    read();
  }

  void parse() {
    while (parser && unparsed.size() > 0) {
      const bool hadHeaders = parser->is_header_done();
      ErrorCode error;
      unparsed.consume(parser->put(unparsed.data(), error));
      if (error == http::error::need_more && unparsed.size() <= kMaxUnparsedBytes)
        return;
      // Some versions of Beast overlook the limit where the body arrives together with the headers.
      if (parser->is_header_done() && std::cmp_greater(parser->content_length().value_or(0), site.options.maxBodyBytes))
        error = http::error::body_limit;
      if (error)
        return refuseMalformed(error);
      if (!hadHeaders && parser->is_header_done())
        readHeaders();
      if (parser && parser->is_done())
        dispatch();
    }
  }

  void readHeaders() {
    const auto &head = parser->get();
    omitsBody = head.method() == http::verb::head;
    knowsChunks = head.version() >= 11;
    keepAlive = knowsChunks && head.keep_alive();
    request.method = omitsBody ? "GET" : std::string(head.method_string());
    request.path = pathOf(std::string(head.target()));
    request.authorization = std::string(head[http::field::authorization]);
    if (const std::optional<HttpResponse> refusal = site.handler->screen(request))
      return refuse(*refusal);
    if (knowsChunks && !parser->is_done() && boost::beast::iequals(head[http::field::expect], "100-continue"))
      send("HTTP/1.1 100 Continue\r\n\r\n");
  }

  void dispatch() {
    request.body = std::move(parser->get().body());
    request.arrival = Clock::now();
    parser.reset();
    deadline = kNever;
    auto started = std::make_shared<Exchange>([&io = site.io, weak = weak_from_this()] {
      asio::post(io, [weak] {
        if (const auto self = weak.lock())
          self->relay();
      });
    });
    try {
      site.workers->start([handler = site.handler, request = std::move(request), started]() mutable {
        handler->answer(std::move(request), *started);
      });
      exchange = std::move(started);
    } catch (const std::system_error &) {
      refuse(Status::TooManyRequests, "the system allows the server no more threads; try again later");
    }
  }

  void refuseMalformed(ErrorCode error) {
    if (error == http::error::body_limit)
      refuse(Status::ContentTooLarge, concat("the request's body is larger than the limit of ",
                                             formatBytes(site.options.maxBodyBytes), " (--max-body)"));
    else if (error == http::error::header_limit || error == http::error::need_more)
      refuse(Status::HeadersTooLarge,
             concat("the request's headers are larger than the limit of ", formatBytes(kMaxHeaderBytes)));
    else
      refuse(Status::BadRequest, concat("the request is not valid HTTP/1.1: ", error.message()));
  }

  void refuse(Status status, const std::string &message) { refuse(site.handler->refusal(status, message)); }

  void refuse(const HttpResponse &response) {
    parser.reset();
    keepAlive = false;
    answered = true;
    send(encodeHead(response, /*whole=*/true) + (omitsBody ? "" : response.body));
  }

  /// Sends what the answering thread has made since the last time.
  void relay() {
    if (!exchange)
      return;
    Exchange::Output output = exchange->collect();
    std::string bytes;
    if (output.start) {
      streamsChunks = !output.last && knowsChunks;
      output.start->body += output.more;
      bytes = encodeHead(*output.start, output.last);
      output.more = std::move(output.start->body);
    }
    if (!omitsBody && !output.more.empty())
      bytes += streamsChunks ? concat(std::hex, output.more.size(), "\r\n", output.more, "\r\n") : output.more;
    if (output.last) {
      bytes += streamsChunks ? "0\r\n\r\n" : "";
      exchange.reset();
      answered = true;
    }
    send(bytes);
  }

  std::string encodeHead(const HttpResponse &response, bool whole) {
    keepAlive = keepAlive && !site.stopping;
    const auto code = static_cast<unsigned>(response.status);
    std::string head = concat("HTTP/1.1 ", code, ' ', http::obsolete_reason(http::int_to_status(code)), "\r\n");
    for (const auto &[name, value] : response.headers)
      head += concat(name, ": ", value, "\r\n");
    if (whole)
      head += concat("Content-Length: ", response.body.size(), "\r\n");
    else if (knowsChunks)
      head += "Transfer-Encoding: chunked\r\n";
    return head + (keepAlive ? "\r\n" : "Connection: close\r\n\r\n");
  }

  void send(std::string_view bytes) {
    queued += bytes;
    if (sending.empty())
      write();
  }

  void write() {
    if (sent == sending.size()) {
      // A swap with a new string, so that an idle connection does not keep the memory of its largest answer.
      std::string().swap(sending);
      sending.swap(queued);
      sent = 0;
    }
    if (sending.empty())
      return afterWriting();
    extendDeadline();
    socket.async_write_some(asio::buffer(sending) + sent, [self = shared_from_this()](ErrorCode error, size_t bytes) {
      self->sent += bytes;
      if (error || !self->socket.is_open())
        self->close();
      else
        self->write();
    });
  }

  void afterWriting() {
    if (exchange)
      deadline = kNever;
    if (!std::exchange(answered, false))
      return;
    if (site.stopping)
      return close();
    if (keepAlive)
      return awaitRequest();
    // Closing with input unread would reset the connection, and a client that is still sending would lose the answer.
    ErrorCode ignored;
    std::ignore = socket.shutdown(Tcp::socket::shutdown_send, ignored);
    extendDeadline();
  }

  Site &site;
  Tcp::socket socket;
  Connections::iterator place;
  Clock::time_point waitStart, deadline = kNever;

  std::array<char, kReadBytes> arrived = {};
  boost::beast::flat_buffer unparsed;
  std::unique_ptr<Parser> parser; ///< only while a request is awaited
  HttpRequest request;
  bool keepAlive = false, knowsChunks = false, omitsBody = false;

  std::shared_ptr<Exchange> exchange;
  std::string sending, queued;
  size_t sent = 0; ///< of `sending`
  bool streamsChunks = false;
  bool answered = false; ///< the end of the answer is in `sending` or `queued`
};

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
    signals.add(SIGTERM);
    signals.add(SIGINT);
    return concat("http://", acceptor.local_endpoint());
  }

  void run(HttpHandler &handler) {
    site.handler = &handler;
    site.workers = std::make_unique<Workers>();
    accept();
    sweep();
    awaitSignal();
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

  void stop() {
    asio::post(io, [this] { drain(); });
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
    if (site.connections.size() > maxConnections)
      closeLongestWaiting();
    if (!accepting && !site.stopping && site.connections.size() <= maxConnections)
      accept();
    timer.expires_after(kSweepInterval);
    timer.async_wait([this](ErrorCode) { sweep(); });
  }

  void awaitSignal() {
    signals.async_wait([this](ErrorCode, int) {
      if (site.stopping)
        return io.stop();
      drain();
      awaitSignal();
    });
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
  asio::signal_set signals{io};
  asio::steady_timer timer{io};
  Site site{io, options};
  bool accepting = false;
};

HttpServer::HttpServer(const HttpOptions &options) : listener(std::make_unique<Listener>(options)) {}
HttpServer::~HttpServer() = default;

bool HttpServer::isLoopback() const { return listener->isLoopback(); }
std::string HttpServer::listen() { return listener->listen(); }
void HttpServer::run(HttpHandler &handler) { listener->run(handler); }
void HttpServer::stop() { listener->stop(); }

} // namespace mlac::serve
