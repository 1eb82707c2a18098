#include "server/RequestLog.h"

#include "support/Error.h"
#include "support/Json.h"

#include <iomanip>
#include <poll.h>
#include <unistd.h>

namespace mlac::serve {
namespace {

std::string seconds(Clock::duration time) {
  return concat(std::fixed, std::setprecision(3), std::chrono::duration<double>(time).count(), " s");
}

/// A client chose it, so it must not be able to start a line or steer a terminal.
std::string printable(std::string_view text) {
  const std::string quoted = excerpt(text);
  return quoted.substr(1, quoted.size() - (quoted.ends_with('"') ? 2 : 1));
}

} // namespace

void RequestLog::add(const HttpRequest &request, const RequestRecord &record) {
  std::string line = request.path.empty() ? "a malformed request" : printable(request.method + ' ' + request.path);
  // nginx's status for a client that left.
  line += concat(' ', record.wasAbandoned ? 499 : static_cast<int>(record.status), ": ");
  if (const Usage &usage = record.usage; usage.promptTokens > 0)
    line += concat(usage.promptTokens, " prompt tokens, ", usage.cachedTokens, " cached, ", usage.completionTokens,
                   " generated, ");
  if (record.firstToken)
    line += concat("first after ", seconds(*record.firstToken - record.arrival), ", ");
  line += seconds(Clock::now() - record.arrival) + " in all";
  const std::scoped_lock lock(mutex);
  write(line);
}

bool RequestLog::nameIgnoredField(std::string_view name) {
  constexpr size_t kMaxNamedFields = 256;
  const std::scoped_lock lock(mutex);
  if (namedFields.size() == kMaxNamedFields)
    return false;
  if (const auto [place, isNew] = namedFields.insert(printable(name)); isNew)
    write(concat("warning: ignoring the field `", *place, "` in requests"));
  return true;
}

void RequestLog::write(const std::string &line) {
  const std::string whole = "mlac-serve: " + line + '\n';
  if (pollfd log = {STDERR_FILENO, POLLOUT, 0}; poll(&log, 1, 0) == 1 && log.revents == POLLOUT)
    std::ignore = ::write(STDERR_FILENO, whole.data(), whole.size());
}

} // namespace mlac::serve
