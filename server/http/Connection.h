#pragma once

#include "server/http/HttpServer.h"
#include "server/http/WebAccess.h"
#include "server/http/Workers.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>

#include <list>

namespace mlac::serve {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;

constexpr auto kNever = Clock::time_point::max();

class Connection;
using Connections = std::list<std::shared_ptr<Connection>>;

/// What the connections have in common. All of it belongs to the sockets' thread.
struct Site {
  asio::io_context &io;
  const HttpOptions &options;
  HttpHandler *handler = nullptr;
  std::unique_ptr<WebAccess> access = nullptr;
  std::unique_ptr<Workers> workers = nullptr;
  Connections connections = {}; ///< by the time since which each has waited for a request, the longest first
  bool stopping = false;
};

/// One client's requests and their answers. A read is always pending, also during an answer: that is how a client is
/// seen to leave.
class Connection : public std::enable_shared_from_this<Connection> {
public:
  Connection(Site &site, Tcp::socket socket) : site(site), socket(std::move(socket)) {}

  void open();
  void close();

  bool isAnswering() const { return exchange || !sending.empty(); }
  Clock::time_point waitingSince() const { return waitStart; }
  size_t bufferedBytes() const { return (reader ? reader->bodyBytes() : 0) + sending.size() + queued.size(); }
  /// Frees what `bufferedBytes` counts.
  void shed();
  void enforceDeadline(Clock::time_point now);

private:
  void extendDeadline();
  void awaitRequest();
  void read();
  void receive(size_t bytes);
  void parse();
  void screen();
  void dispatch();
  void refuse(Status status, const std::string &message);
  void refuse(HttpResponse response);
  void relay();
  void send(Exchange::Output output);
  void flush();
  void write();
  void afterWriting();

  Site &site;
  Tcp::socket socket;
  Connections::iterator place;
  Clock::time_point waitStart, deadline = kNever;

  std::array<char, 16 * kKiB> arrived = {};
  std::string unparsed;
  std::unique_ptr<RequestReader> reader; ///< only while a request is awaited
  RequestHead head;

  std::shared_ptr<Exchange> exchange;
  Framing framing = Framing::Length;
  std::string sending;
  size_t sent = 0; ///< of `sending`
  Rope queued;
  bool answered = false; ///< the end of the answer is in `sending` or `queued`
};

} // namespace mlac::serve
