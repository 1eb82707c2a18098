#include "server/http/Wire.h"

#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/http/chunk_encode.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include <algorithm>
#include <charconv>

namespace mlac::serve {
namespace {

namespace beast = boost::beast;
namespace http = beast::http;
using Header = http::request_header<>;

constexpr unsigned kHttp11 = 11;

template <class... Parts> [[noreturn]] void refuseSyntax(const Parts &...parts) {
  throw MalformedRequest(Status::BadRequest, concat("the request is not valid HTTP/1.1: ", parts...));
}

[[noreturn]] void refuse(beast::error_code error, int64_t maxBodyBytes) {
  if (error == http::error::body_limit)
    throw MalformedRequest(Status::ContentTooLarge, concat("the request's body is larger than the limit of ",
                                                           formatBytes(maxBodyBytes), " (--max-body)"));
  if (error == http::error::header_limit || error == http::error::need_more)
    throw MalformedRequest(Status::HeadersTooLarge,
                           concat("the request's headers are larger than the limit of ", formatBytes(kMaxHeaderBytes)));
  refuseSyntax(error.message());
}

/// Several lines with one name are one list.
std::optional<std::string> valueOf(const Header &header, http::field name) {
  std::optional<std::string> list;
  for (auto [line, end] = header.equal_range(name); line != end; ++line)
    (list ? list->append(", ") : list.emplace()).append(line->value().data(), line->value().size());
  return list;
}

/// Beast takes a request in any coding but a final "chunked" to have no body, and so the body for the next request.
void checkTransferCodings(const Header &header, bool readsChunks) {
  const std::optional<std::string> value = valueOf(header, http::field::transfer_encoding);
  if (!value)
    return;
  if (header.version() < kHttp11)
    refuseSyntax("HTTP/1.0 has no Transfer-Encoding");
  if (header.count(http::field::content_length) > 0)
    refuseSyntax("it has both Transfer-Encoding and Content-Length");
  const http::opt_token_list codings(*value);
  if (!readsChunks || !http::validate_list(codings))
    refuseSyntax("its Transfer-Encoding does not end in chunked");
  if (std::next(codings.begin()) != codings.end())
    throw MalformedRequest(Status::NotImplemented, "the only Transfer-Encoding that is supported is chunked");
}

std::string readHostField(const Header &header) {
  if (const size_t lines = header.count(http::field::host); lines > 1 || (lines == 0 && header.version() >= kHttp11))
    refuseSyntax("it must have one Host header, not ", lines);
  const std::optional<std::string> host = hostOf(std::string(header[http::field::host]));
  if (!host)
    refuseSyntax("its Host header is not a host and a port");
  return *host;
}

/// Removes the scheme and the authority from a target in absolute form, and returns its host.
std::string takeHost(std::string_view &target) {
  const size_t schemeLength = target.find("://");
  const std::string scheme(target.substr(0, schemeLength));
  if (schemeLength == std::string_view::npos || !(beast::iequals(scheme, "http") || beast::iequals(scheme, "https")))
    refuseSyntax("its target is neither a path nor an http URL");
  target.remove_prefix(schemeLength + 3);
  const std::string_view authority = target.substr(0, target.find_first_of("/?"));
  target.remove_prefix(authority.size());
  const std::string host = hostOf(authority).value_or("");
  if (host.empty())
    refuseSyntax("the URL that is its target has no valid host");
  return host;
}

std::string pathOf(std::string_view target) {
  target = target.substr(0, target.find('?'));
  std::string path = target.empty() ? "/" : "";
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

std::string encode(const http::fields &fields, unsigned status) {
  return beast::buffers_to_string(http::fields::writer(fields, kHttp11, status).get());
}

} // namespace

struct RequestReader::Parser : http::request_parser<http::string_body> {};

RequestReader::RequestReader(int64_t maxBodyBytes) : maxBodyBytes(maxBodyBytes), parser(std::make_unique<Parser>()) {
  parser->header_limit(kMaxHeaderBytes);
  parser->body_limit(maxBodyBytes);
}

RequestReader::~RequestReader() = default;

bool RequestReader::hasBegun() const { return parser->got_some(); }
bool RequestReader::hasHead() const { return parser->is_header_done(); }
size_t RequestReader::bodyBytes() const { return parser->get().body().size(); }

RequestReader::Progress RequestReader::read(std::string &bytes) {
  if (!hasBegun()) // some clients end a body with a line break that its length does not count
    bytes.erase(0, bytes.find_first_not_of("\r\n"));
  const bool hadHead = hasHead();
  beast::error_code error;
  size_t used = 0;
  while (!error && used < bytes.size() && !parser->is_done() && hasHead() == hadHead)
    used += parser->put(boost::asio::buffer(bytes) + used, error);
  bytes.erase(0, used);
  if (error == http::error::need_more && bytes.size() <= kMaxUnparsedBytes)
    return Progress::NeedsMore;
  if (!hadHead) { // so that a page can read a refusal too, and it has its API's format
    const Header &header = parser->get();
    headers.origin = valueOf(header, http::field::origin);
    message.method = std::string(header.method_string());
    message.path = pathOf({header.target().data(), header.target().size()});
  }
  if (error)
    refuse(error, maxBodyBytes);
  if (hasHead() != hadHead) {
    readHead();
    return Progress::Head;
  }
  if (!parser->is_done())
    return Progress::NeedsMore;
  message.body = std::move(parser->get().body());
  message.arrival = Clock::now();
  return Progress::Whole;
}

void RequestReader::readHead() {
  const Header &header = parser->get();
  headers.omitsBody = header.method() == http::verb::head;
  // Some versions of Beast overlook the limit where the body arrives together with the headers.
  if (std::cmp_greater(parser->content_length().value_or(0), maxBodyBytes))
    refuse(http::error::body_limit, maxBodyBytes);
  checkTransferCodings(header, parser->chunked());

  std::string_view target(header.target().data(), header.target().size());
  const bool asksOptions = header.method() == http::verb::options;
  headers.host = readHostField(header);
  if (!target.starts_with('/') && !(asksOptions && target == "*"))
    headers.host = takeHost(target);
  headers.isPreflight = asksOptions && headers.origin && header.count(http::field::access_control_request_method) > 0;
  headers.requestedHeaders = valueOf(header, http::field::access_control_request_headers).value_or("");
  headers.knowsChunks = header.version() >= kHttp11;
  headers.keepAlive = headers.knowsChunks && parser->keep_alive();
  headers.expectsContinue =
      headers.knowsChunks && !parser->is_done() && beast::iequals(header[http::field::expect], "100-continue");

  message.method = headers.omitsBody ? "GET" : std::string(header.method_string());
  message.path = pathOf(target);
  message.authorization = std::string(header[http::field::authorization]);
  message.apiKey = std::string(header["X-Api-Key"]);
}

std::optional<std::string> hostOf(std::string_view authority) {
  const bool isBracketed = authority.starts_with('[');
  std::string host(authority.substr(0, isBracketed ? authority.find(']') + 1 : authority.find(':')));
  const std::string_view port = authority.substr(host.size());
  if (!port.empty() && (port.front() != ':' || port.find_first_not_of("0123456789", 1) != std::string_view::npos))
    return std::nullopt;
  std::ranges::transform(host, host.begin(), [](uint8_t byte) { return static_cast<char>(std::tolower(byte)); });
  const std::string_view punctuation = isBracketed ? "[]:.%" : "-._~%!$&'()*+,;=";
  const auto isAllowed = [&](char byte) {
    return std::isalnum(static_cast<uint8_t>(byte)) != 0 || punctuation.find(byte) != std::string_view::npos;
  };
  return std::ranges::all_of(host, isAllowed) ? std::optional(host) : std::nullopt;
}

std::string encodeHead(const HttpResponse &response, Framing framing, bool keepAlive) {
  http::response<http::string_body> head;
  for (const auto &[name, value] : response.headers)
    head.insert(name, value);
  if (framing == Framing::Length)
    head.content_length(response.body.size());
  if (framing == Framing::Chunks)
    head.chunked(true);
  head.keep_alive(keepAlive);
  return encode(head, static_cast<unsigned>(response.status));
}

std::string encodeContinue() { return encode({}, static_cast<unsigned>(http::status::continue_)); }

void appendChunk(Rope &bytes, Rope &output) {
  if (bytes.empty()) // an empty chunk would be the last
    return;
  output << beast::buffers_to_string(http::chunk_header(bytes.size()));
  output.splice(bytes);
  output << beast::buffers_to_string(http::chunk_crlf());
}

void appendLastChunk(Rope &output) { output << beast::buffers_to_string(http::make_chunk_last()); }

} // namespace mlac::serve
