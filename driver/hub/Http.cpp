#include "driver/hub/Http.h"

#include "driver/hub/Libraries.h"
#include "driver/hub/Names.h"
#include "support/Environment.h"
#include "support/Units.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <thread>

#include <curl/curl.h>

namespace mlac::hub {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMaxRedirects = 10;
constexpr int64_t kMaxHeaderBytes = kMiB;

struct Curl {
  SharedLibrary library = loadForDownloads({"libcurl.so.4", "libcurl-gnutls.so.4"}, "libcurl4");
  decltype(&curl_easy_init) create = library["curl_easy_init"];
  decltype(&curl_easy_cleanup) destroy = library["curl_easy_cleanup"];
  decltype(&curl_easy_reset) reset = library["curl_easy_reset"];
  decltype(&curl_easy_setopt) set = library["curl_easy_setopt"];
  decltype(&curl_easy_getinfo) get = library["curl_easy_getinfo"];
  decltype(&curl_easy_perform) perform = library["curl_easy_perform"];
  decltype(&curl_easy_strerror) explain = library["curl_easy_strerror"];
  decltype(&curl_slist_append) append = library["curl_slist_append"];
  decltype(&curl_slist_free_all) destroyList = library["curl_slist_free_all"];
  decltype(&curl_url) createUrl = library["curl_url"];
  decltype(&curl_url_cleanup) destroyUrl = library["curl_url_cleanup"];
  decltype(&curl_url_set) setUrl = library["curl_url_set"];
  decltype(&curl_url_get) getUrl = library["curl_url_get"];
  decltype(&curl_free) destroyText = library["curl_free"];
};

const Curl &curl() {
  static const Curl functions;
  return functions;
}

/// The scheme, the host and any unusual port, by the parser that also connects. Empty for all but HTTP and HTTPS.
std::string originOf(const std::string &url) {
  const std::unique_ptr<CURLU, decltype(Curl::destroyUrl)> parsed(curl().createUrl(), curl().destroyUrl);
  if (!parsed || curl().setUrl(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK)
    return "";
  const auto part = [&](CURLUPart which) {
    char *text = nullptr;
    curl().getUrl(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, decltype(Curl::destroyText)> owner(text, curl().destroyText);
    return lowercase(text ? text : "");
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  const std::string port = part(CURLUPART_PORT);
  if (scheme != "https" && scheme != "http")
    return "";
  return concat(scheme, "://", part(CURLUPART_HOST), port == (scheme == "https" ? "443" : "80") ? "" : ":" + port);
}

/// libcurl reads the proxy variables itself, and leaves these to the program.
void trustCertificates(CURL *handle) {
  for (const char *variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) // the last one set wins
    if (const std::string file = environment(variable); !file.empty())
      curl().set(handle, std::filesystem::is_directory(file) ? CURLOPT_CAPATH : CURLOPT_CAINFO, file.c_str());
  if (const std::string folder = environment("SSL_CERT_DIR"); !folder.empty())
    curl().set(handle, CURLOPT_CAPATH, folder.c_str());
}

/// One request and its response.
class Exchange {
public:
  Exchange(CURL *handle, const HttpRequest &request, const std::function<void()> &tick)
      : handle(handle), request(request), tick(tick) {}

  Response run(const std::string &url, const std::string &token) {
    addHeader("Accept-Encoding: identity");
    if (!token.empty())
      addHeader("Authorization: Bearer " + token);
    if (request.firstByte > 0)
      addHeader(concat("Range: bytes=", request.firstByte, "-"));
    curl().reset(handle);
    curl().set(handle, CURLOPT_URL, url.c_str());
    curl().set(handle, CURLOPT_HTTPHEADER, headers.get());
    curl().set(handle, CURLOPT_NOBODY, static_cast<long>(request.isHead));
    curl().set(handle, CURLOPT_USERAGENT, "mlac/" MLAC_VERSION);
    curl().set(handle, CURLOPT_NOSIGNAL, 1L);
    curl().set(handle, CURLOPT_BUFFERSIZE, static_cast<long>(512 * kKiB));
    curl().set(handle, CURLOPT_HEADERFUNCTION, &onBytes<&Exchange::takeHeader>);
    curl().set(handle, CURLOPT_WRITEFUNCTION, &onBytes<&Exchange::takeBody>);
    curl().set(handle, CURLOPT_XFERINFOFUNCTION, &onProgress);
    curl().set(handle, CURLOPT_NOPROGRESS, 0L);
    for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA})
      curl().set(handle, option, this);
    trustCertificates(handle);

    origin = originOf(url);
    const CURLcode code = curl().perform(handle);
    if (thrown)
      std::rethrow_exception(thrown);
    if (code != CURLE_OK && !hasEnough)
      report(code);
    return response;
  }

private:
  void addHeader(const std::string &line) {
    headers.reset(curl().append(headers.release(), line.c_str()));
    if (!headers)
      throw std::bad_alloc();
  }

  [[noreturn]] void report(CURLcode code) const {
    const bool isCertificate = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    const char *cure = isCertificate ? " (SSL_CERT_FILE names the certificates to trust)" : "";
    throw HubFailure(concat("the connection to ", origin, " failed: ", curl().explain(code), cure), !isCertificate);
  }

  /// No exception may pass through libcurl's frames.
  template <class Work> bool guard(const Work &work) {
    try {
      work();
    } catch (...) {
      thrown = std::current_exception();
    }
    return !thrown && !hasEnough;
  }

  template <void (Exchange::*kTake)(std::string_view)>
  static size_t onBytes(char *bytes, size_t /*one*/, size_t count, void *context) {
    Exchange &self = *static_cast<Exchange *>(context);
    const bool goesOn = self.guard([&] { (self.*kTake)({bytes, count}); });
    self.lastHeard = Clock::now();
    return goesOn ? count : 0;
  }

  static int onProgress(void *context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    Exchange &self = *static_cast<Exchange *>(context);
    return !self.guard([&] {
      self.tick();
      if (Clock::now() - self.lastHeard > self.request.timeout)
        throw HubFailure(concat(self.origin, " was silent for ", self.request.timeout.count(), " s"), true);
    });
  }

  void skip(std::string_view bytes) {
    skippedBytes += std::ssize(bytes);
    if (skippedBytes > kMaxHeaderBytes)
      throw HubFailure(
          concat(origin, " sent headers or an error page past the limit of ", formatBytes(kMaxHeaderBytes)));
  }

  void takeHeader(std::string_view line) {
    skip(line);
    if (line.starts_with("HTTP/")) { // a proxy's own response may come first
      response = {};
      line = trim(line.substr(std::min(line.find(' '), line.size())));
      std::from_chars(line.data(), line.data() + line.size(), response.status);
    } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      const std::string name = lowercase(line.substr(0, colon));
      std::string &value = response.headers[name];
      value = concat(name == "ratelimit" && !value.empty() ? value + "," : "", trim(line.substr(colon + 1))); // a list
    }
  }

  void takeBody(std::string_view piece) {
    if (response.succeeded())
      hasEnough = !request.receive(response, piece);
    else
      skip(piece);
  }

  CURL *handle;
  const HttpRequest &request;
  const std::function<void()> &tick;
  std::unique_ptr<curl_slist, decltype(Curl::destroyList)> headers{nullptr, curl().destroyList};
  std::string origin;
  Response response;
  Clock::time_point lastHeard = Clock::now();
  int64_t skippedBytes = 0;
  bool hasEnough = false;
  std::exception_ptr thrown;
};

} // namespace

std::string Response::header(const std::string &name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::optional<int64_t> Response::number(const std::string &name) const {
  const std::string text = header(name);
  int64_t value = -1;
  const char *end = std::from_chars(text.data(), text.data() + text.size(), value).ptr;
  return value >= 0 && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

Http::Http(Connection connection, std::function<void()> tick)
    : settings(std::move(connection)), tick(std::move(tick)), hubOrigin(originOf(settings.endpoint)),
      handle(curl().create(), curl().destroy) {
  if (hubOrigin.empty())
    fail("HF_ENDPOINT is not a valid address");
  if (!handle)
    fail("libcurl cannot start");
}

Response Http::send(const HttpRequest &request) {
  std::string url = settings.endpoint + request.path;
  // Once false it stays false: another host must not choose where on the hub the token goes.
  bool isOnHub = true;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    Response response = Exchange(handle.get(), request, tick).run(url, isOnHub ? settings.token : "");
    const char *next = nullptr;
    curl().get(handle.get(), CURLINFO_REDIRECT_URL, &next);
    if (response.status / 100 != 3 || !next)
      return response;
    const std::string origin = originOf(next);
    if (origin.empty() || (originOf(url).starts_with("https:") && !origin.starts_with("https:")))
      throw HubFailure(originOf(url) + " redirects to an address that is not HTTPS, which mlac does not follow");
    isOnHub = isOnHub && origin == hubOrigin;
    if (!request.follow(response, !isOnHub))
      return response;
    url = next;
  }
  throw HubFailure(concat(hubOrigin, " redirects more than ", kMaxRedirects, " times"));
}

void Http::wait(Seconds time) const {
  using namespace std::chrono_literals;
  for (const auto end = Clock::now() + time; Clock::now() < end; std::this_thread::sleep_for(20ms))
    tick();
}

} // namespace mlac::hub
