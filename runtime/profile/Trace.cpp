#include "runtime/profile/Trace.h"

#include "support/Error.h"
#include "support/Json.h"
#include "support/Units.h"

#include <algorithm>
#include <map>

namespace mlac {
namespace {

constexpr int64_t kChargedTrack = 1, kFirstResidentTrack = 2;
constexpr int64_t kMaxTraceBytes = 32 * kMiB;

Json naming(const char *what, int process, int64_t track, const std::string &name) {
  return {{"ph", "M"}, {"name", what}, {"pid", process}, {"tid", track}, {"args", {{"name", name}}}};
}

void appendStep(Json &events, int process, const TracedStep &step, const Plan &plan) {
  events.push_back(naming("process_name", process, 0, step.title));
  events.push_back(naming("thread_name", process, kChargedTrack, "Charged"));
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
      addSlice(kChargedTrack, entry.end - entry.charged);
    const int64_t free =
        std::ranges::find_if(trackEnds, [&](int64_t end) { return end <= entry.start; }) - trackEnds.begin();
    if (free == std::ssize(trackEnds)) {
      trackEnds.emplace_back();
      events.push_back(naming("thread_name", process, kFirstResidentTrack + free, "Resident"));
    }
    trackEnds[free] = entry.end;
    addSlice(kFirstResidentTrack + free, entry.start);
  }
}

double amountIn(const Json &object, const char *key) {
  const double amount = object.at(key).get<double>();
  if (amount < 0 || amount > 1e30)
    fail("its ", key, " cannot be ", amount);
  return amount;
}

Trace parseTrace(const Json &json) {
  Trace trace;
  if (const auto peaks = json.find("otherData"); peaks != json.end()) // mlac 0.1 gives none
    trace.limits = {amountIn(*peaks, "peak_bytes_per_second"), amountIn(*peaks, "peak_operations_per_second")};
  std::map<Json, Trace::Step> processes;
  for (const Json &event : json.at("traceEvents")) {
    if (event.at("ph") == "M" && event.at("name") == "process_name")
      processes[event.at("pid")].title = event.at("args").at("name").get<std::string>();
    if (event.at("ph") != "X" || event.at("tid") == kChargedTrack)
      continue;
    const Json &details = event.at("args");
    processes[event.at("pid")].slices.push_back({event.at("name").get<std::string>(),
                                                 details.at("layers").get<std::string>(),
                                                 amountIn(event, "ts"),
                                                 amountIn(event, "dur"),
                                                 {amountIn(details, "bytes"), amountIn(details, "operations")}});
  }
  for (auto &[process, step] : processes)
    if (!step.slices.empty())
      trace.steps.push_back(std::move(step));
  if (trace.steps.empty())
    fail("it has no launch");
  return trace;
}

} // namespace

std::string traceOf(std::span<const TracedStep> steps, const Plan &plan) {
  Json events = Json::array();
  for (int process = 0; const TracedStep &step : steps)
    appendStep(events, ++process, step, plan);
  const DeviceLimits limits = steps.empty() ? DeviceLimits() : steps.front().profile->limits;
  const Json peaks = {{"peak_bytes_per_second", limits.bytes}, {"peak_operations_per_second", limits.operations}};
  const Json trace = {{"displayTimeUnit", "ns"}, {"otherData", peaks}, {"traceEvents", events}};
  return trace.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

Trace readTrace(const Path &path) {
  const Json json = readJsonObject(path, kMaxTraceBytes);
  const std::string refusal = path.string() + " is not a trace that mlac-run --trace FILE has written: ";
  if (!json.contains("traceEvents"))
    fail(refusal, "it has no traceEvents");
  try {
    return parseTrace(json);
  } catch (const Json::exception &) {
    fail(refusal, "an event lacks a field, or has one of another type");
  } catch (const Error &error) {
    fail(refusal, error.what());
  }
}

} // namespace mlac
