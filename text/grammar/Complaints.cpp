#include "text/grammar/Complaints.h"

#include "support/Error.h"
#include "text/tokenizer/Utf8.h"

namespace mlac {
namespace {

/// A message may quote all of the input.
constexpr size_t kMaxMessageBytes = 400;

thread_local std::string firstWarning;

} // namespace

void refuseComplaints(std::string_view subject, const std::function<void()> &work) {
  firstWarning.clear();
  try {
    work();
  } catch (const std::runtime_error &error) {
    firstWarning = error.what();
  }
  if (!firstWarning.empty())
    fail(subject, ": ", repairUtf8(firstWarning.substr(0, kMaxMessageBytes)));
}

} // namespace mlac

// The library calls these by name.
// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string &, int, const std::string &message) {
  // A failed check starts with its condition in C++.
  const size_t reason = message.starts_with("Check failed") ? message.find(") is false: ") : std::string::npos;
  mlac::fail(reason == std::string::npos ? message : message.substr(reason + std::size(") is false:")));
}

void LogMessageImpl(const std::string &, int, int, const std::string &message) {
  if (mlac::firstWarning.empty())
    mlac::firstWarning = message;
}

} // namespace xgrammar
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
