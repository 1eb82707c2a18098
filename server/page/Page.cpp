#include "server/page/Page.h"

namespace mlac::serve {
namespace {

constexpr std::pair<std::string_view, std::string_view> kFiles[] = {
#include "EmbeddedPage.inc"
};

/// Whatever a model writes, the browser runs no other script, and sends nothing elsewhere.
constexpr const char *kPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
                                "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
                                "require-trusted-types-for 'script'";

std::string typeOf(std::string_view name) {
  return name.ends_with(".html") ? "text/html" : name.ends_with(".css") ? "text/css" : "text/javascript";
}

} // namespace

std::optional<HttpResponse> findPageFile(const HttpRequest &request) {
  if (request.method != "GET" || !request.path.starts_with('/'))
    return std::nullopt;
  const std::string_view wanted = request.path == "/" ? "index.html" : std::string_view(request.path).substr(1);
  for (const auto &[name, contents] : kFiles)
    if (name == wanted)
      return HttpResponse{Status::Ok,
                          {{"Content-Type", typeOf(name) + "; charset=utf-8"},
                           {"Content-Security-Policy", kPolicy},
                           {"X-Content-Type-Options", "nosniff"},
                           {"Cache-Control", "no-cache"}},
                          std::string(contents)};
  return std::nullopt;
}

} // namespace mlac::serve
