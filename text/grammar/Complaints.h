// XGrammar's errors and warnings. It warns where it ignores a part of its input, so mlac refuses that input.
#pragma once

#include <functional>
#include <string_view>

namespace mlac {

/// Runs `work`, and throws its error or XGrammar's first warning as an Error that starts with `subject`.
void refuseComplaints(std::string_view subject, const std::function<void()> &work);

} // namespace mlac
