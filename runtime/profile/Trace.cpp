#include "runtime/profile/Trace.h"

#include "support/Json.h"

#include <algorithm>

namespace mlac {
namespace {

Json naming(const char *what, int process, int64_t track, const std::string &name) {
  return {{"ph", "M"}, {"name", what}, {"pid", process}, {"tid", track}, {"args", {{"name", name}}}};
}

void appendStep(Json &events, int process, const TracedStep &step, const Plan &plan) {
  events.push_back(naming("process_name", process, 0, step.title));
  events.push_back(naming("thread_name", process, 1, "Charged"));
  std::vector<int64_t> trackEnds; // a viewer drops slices that overlap on one track
  for (const Profile::Entry &entry : step.profile->entries) {
    const Kernel &kernel = plan.kernels[entry.launch->kernel];
    const auto addSlice = [&](int64_t track, int64_t start) {
      events.push_back({{"ph", "X"},
                        {"name", symbolsOf(kernel)},
                        {"pid", process},
                        {"tid", track},
                        {"ts", static_cast<double>(start) / 1e3},
                        {"dur", static_cast<double>(entry.end - start) / 1e3},
                        {"args",
                         {{"op", opsOf(kernel)},
                          {"layers", entry.launch->label},
                          {"bytes", entry.cost.bytes},
                          {"operations", entry.cost.operations}}}});
    };
    if (entry.charged > 0)
      addSlice(1, entry.end - entry.charged);
    const int64_t free =
        std::ranges::find_if(trackEnds, [&](int64_t end) { return end <= entry.start; }) - trackEnds.begin();
    if (free == std::ssize(trackEnds)) {
      trackEnds.emplace_back();
      events.push_back(naming("thread_name", process, 2 + free, "Resident"));
    }
    trackEnds[free] = entry.end;
    addSlice(2 + free, entry.start);
  }
}

} // namespace

std::string traceOf(std::span<const TracedStep> steps, const Plan &plan) {
  Json events = Json::array();
  for (int process = 0; const TracedStep &step : steps)
    appendStep(events, ++process, step, plan);
  return Json{{"displayTimeUnit", "ns"}, {"traceEvents", events}}.dump(-1, ' ', false, Json::error_handler_t::replace) +
         "\n";
}

} // namespace mlac
