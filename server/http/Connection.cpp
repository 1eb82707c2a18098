#include "server/http/Connection.h"

#include <boost/asio/post.hpp>

namespace mlac::serve {

void Connection::open() {
  place = site.connections.insert(site.connections.end(), shared_from_this());
  ErrorCode ignored;
  std::ignore = socket.set_option(Tcp::no_delay(true), ignored);
  awaitRequest();
  read();
}

void Connection::close() {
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

void Connection::shed() {
  if (isAnswering())
    return close();
  refuse(Status::TooManyRequests, "too many requests are arriving at once (--max-buffered); try again shortly");
}

void Connection::enforceDeadline(Clock::time_point now) {
  if (now < deadline)
    return;
  if (reader && reader->hasBegun() && sending.empty())
    refuse(Status::RequestTimeout, concat("the request did not arrive within the limit of ",
                                          site.options.timeoutSeconds, " seconds (--client-timeout)"));
  else
    close();
}

void Connection::extendDeadline() { deadline = Clock::now() + std::chrono::seconds(site.options.timeoutSeconds); }

void Connection::awaitRequest() {
  site.connections.splice(site.connections.end(), site.connections, place);
  waitStart = Clock::now();
  reader = std::make_unique<RequestReader>(site.options.maxBodyBytes);
  head = {};
  extendDeadline();
  parse();
}

void Connection::read() {
  socket.async_read_some(asio::buffer(arrived), [self = shared_from_this()](ErrorCode error, size_t bytes) {
    if (error || !self->socket.is_open())
      self->close();
    else
      self->receive(bytes);
  });
}

void Connection::receive(size_t bytes) {
  if (reader && reader->hasHead())
    extendDeadline();
  // A client may send its next request early. One that is far ahead has to send it again on a new connection.
  if (!reader && unparsed.size() > kMaxUnparsedBytes)
    head.keepAlive = false;
  if (reader || head.keepAlive)
    unparsed.append(arrived.data(), bytes);
  parse();
  read();
}

void Connection::parse() {
  try {
    while (reader) {
      switch (reader->read(unparsed)) {
      case RequestReader::Progress::NeedsMore:
        return;
      case RequestReader::Progress::Head:
        screen();
        break;
      case RequestReader::Progress::Whole:
        return dispatch();
      }
    }
  } catch (const MalformedRequest &error) {
    head = reader->head();
    refuse(error.status, error.what());
  }
}

void Connection::screen() {
  head = reader->head();
  if (const std::optional<std::string> objection = site.access->objection(head))
    return refuse(Status::Forbidden, *objection);
  // A browser sends no key with a preflight.
  if (std::optional<HttpResponse> refusal = head.isPreflight ? std::nullopt : site.handler->screen(reader->request()))
    return refuse(std::move(*refusal));
  if (head.expectsContinue) {
    queued << encodeContinue();
    flush();
  }
}

void Connection::dispatch() {
  HttpRequest request = std::move(reader->request());
  reader.reset();
  deadline = kNever;
  if (head.isPreflight)
    return send({HttpResponse(), {}, /*last=*/true});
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

void Connection::refuse(Status status, const std::string &message) {
  const HttpRequest unknown = {};
  refuse(site.handler->refusal(reader ? reader->request() : unknown, status, message));
}

void Connection::refuse(HttpResponse response) {
  reader.reset();
  head.keepAlive = false;
  send({std::move(response), {}, /*last=*/true});
}

/// Sends what the answering thread has made since the last time.
void Connection::relay() {
  if (exchange)
    send(exchange->collect());
}

void Connection::send(Exchange::Output output) {
  Rope body;
  if (output.start) {
    HttpResponse &response = *output.start;
    framing = output.last ? Framing::Length : head.knowsChunks ? Framing::Chunks : Framing::Closing;
    head.keepAlive &= !site.stopping;
    site.access->permit(head, response);
    response.body.splice(output.more);
    queued << encodeHead(response, framing, head.keepAlive);
    body.splice(response.body);
  }
  body.splice(output.more);
  if (!head.omitsBody && framing == Framing::Chunks) {
    appendChunk(body, queued);
    if (output.last)
      appendLastChunk(queued);
  } else if (!head.omitsBody) {
    queued.splice(body);
  }
  if (output.last) {
    exchange.reset();
    answered = true;
  }
  flush();
}

void Connection::flush() {
  if (sending.empty())
    write();
}

void Connection::write() {
  if (sent == sending.size()) {
    queued.takeBlock().swap(sending); // a swap, so that an idle connection does not keep the last block's memory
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

void Connection::afterWriting() {
  if (exchange)
    deadline = kNever;
  if (!std::exchange(answered, false))
    return;
  if (site.stopping)
    return close();
  if (head.keepAlive)
    return awaitRequest();
  // Closing with input unread would reset the connection, and a client that is still sending would lose the answer.
  ErrorCode ignored;
  std::ignore = socket.shutdown(Tcp::socket::shutdown_send, ignored);
  extendDeadline();
}

} // namespace mlac::serve
