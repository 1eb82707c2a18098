#include "runtime/artifact/PlanUpgrade.h"

namespace mlac {
namespace {

/// Refuses anything but a list.
Json::array_t &listAt(Json &object, const char *key) { return object.at(key).get_ref<Json::array_t &>(); }

/// Format 1 has one cache group, which keeps everything. It decodes up to 256 sequences, of one token each.
void upgradeFrom1(Json &plan) {
  const Json group = {{"row_bytes", plan.at("cache_bytes_per_token")}, {"tokens_per_row", 1}, {"window", 0}};
  plan["cache_groups"] = Json::array({group});
  for (Json &kernel : listAt(plan, "kernels"))
    for (Json &work : listAt(kernel, "work"))
      work["window"] = 0;
  for (Json &program : listAt(plan, "programs")) {
    program["decoding"] = {{"rows", 256}, {"chunk_tokens", 1}, {"chunk_depth", 0}};
    for (Json &launch : listAt(program, "launches"))
      if (!launch.contains("collective"))
        for (Json &address : listAt(launch, "pointers"))
          if (address.at(0) == "cache")
            address.push_back(0);
  }
}

} // namespace

void upgradePlan(Json &plan, int version) {
  if (version < 2)
    upgradeFrom1(plan);
}

} // namespace mlac
