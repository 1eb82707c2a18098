#include "runtime/artifact/Plan.h"

#include "abi/Step.h"
#include "runtime/artifact/PlanUpgrade.h"
#include "support/Error.h"
#include "support/Json.h"
#include "support/WholeNumber.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace mlac {

constexpr std::array<std::string_view, kSpaceCount> kSpaceNames = {
    "weights",        "scratch", "cache",  "logits", "next_tokens", "states",
    "earlier_states", "mailbox", "places", "pool",   "host_weights"};
constexpr std::array<std::string_view, 2> kCollectiveNames = {"all_reduce", "all_gather"};

// NOLINTBEGIN(readability-identifier-naming,misc-use-anonymous-namespace): nlohmann/json finds these by name.

static void to_json(Json &json, const Formula &formula) { json = formula.text(); }
static void from_json(const Json &json, Formula &formula) { formula = Formula(json.get<std::string>()); }

static void to_json(Json &json, const Address &address) {
  json = Json::array({kSpaceNames[static_cast<size_t>(address.space)], address.offset});
  if (address.space == Space::Cache || address.space == Space::Pool)
    json.insert(json.end(), {Json(address.offsetPerRow), Json(address.group)});
}
static void from_json(const Json &json, Address &address) {
  const auto *space = std::ranges::find(kSpaceNames, json.at(0).get<std::string>());
  if (space == kSpaceNames.end())
    fail("the address ", excerpt(json), " is in no known space");
  address = {static_cast<Space>(space - kSpaceNames.begin()), whole(json.at(1))};
  if (address.space == Space::Cache || address.space == Space::Pool) {
    address.offsetPerRow = whole(json.at(2));
    address.group = whole(json.at(3));
  }
}

static void to_json(Json &json, const CacheGroup &group) {
  json = {{"row_bytes", group.rowBytes}, {"tokens_per_row", group.tokensPerRow}, {"window", group.window}};
}
static void from_json(const Json &json, CacheGroup &group) {
  group = {whole(json.at("row_bytes")), whole(json.at("tokens_per_row")), whole(json.at("window"))};
}

static void to_json(Json &json, const Work &work) {
  json = {{"op", work.op},
          {"rows", kWorkRowsNames[static_cast<size_t>(work.rows)]},
          {"row_bytes", work.rowBytes},
          {"row_operations", work.rowOperations},
          {"key_bytes", work.keyBytes},
          {"pair_operations", work.pairOperations},
          {"window", work.window}};
}
static void from_json(const Json &json, Work &work) {
  const auto *rows = std::ranges::find(kWorkRowsNames, json.at("rows").get<std::string>());
  if (rows == kWorkRowsNames.end())
    fail("a kernel works on the unknown rows ", excerpt(json.at("rows")));
  work = {json.at("op"),
          static_cast<WorkRows>(rows - kWorkRowsNames.begin()),
          whole(json.at("row_bytes")),
          whole(json.at("row_operations")),
          whole(json.at("key_bytes")),
          whole(json.at("pair_operations")),
          whole(json.at("window"))};
}

static void to_json(Json &json, const Kernel &kernel) {
  json = {{"name", kernel.name},
          {"threads", kernel.threads},
          {"shared_bytes", kernel.sharedBytes},
          {"entry", kernel.entry},
          {"work", kernel.work}};
}
static void from_json(const Json &json, Kernel &kernel) {
  kernel = {json.at("name"), whole(json.at("threads")), whole(json.at("shared_bytes")), whole(json.at("entry")),
            json.at("work")};
}

static void to_json(Json &json, const Selection &selection) {
  json = {{"bytes_each", selection.bytesEach}, {"count", selection.count}};
  if (selection.counter)
    json["counter"] = *selection.counter;
}
static void from_json(const Json &json, Selection &selection) {
  selection = {whole(json.at("bytes_each")), whole(json.at("count")), std::nullopt};
  if (json.contains("counter"))
    selection.counter = json.at("counter").get<Address>();
}

static void to_json(Json &json, const ExpertLayer &layer) { json = Json::array({layer.pool, layer.layer}); }
static void from_json(const Json &json, ExpertLayer &layer) { layer = {whole(json.at(0)), whole(json.at(1))}; }

static void to_json(Json &json, const Launch &launch) {
  if (const std::optional<Collective> &collective = launch.collective) {
    json = {{"collective", kCollectiveNames[static_cast<size_t>(collective->kind)]},
            {"rows", launch.blocks.front()},
            {"pointer", launch.pointers.front()},
            {"row_bytes", collective->rowBytes},
            {"part_bytes", collective->partBytes}};
    return;
  }
  json = {{"kernel", launch.kernel},
          {"blocks", launch.blocks},
          {"pointers", launch.pointers},
          {"label", launch.label},
          {"weight_bytes", launch.weightBytes},
          {"selections", launch.selections}};
  if (launch.loopLength > 0)
    json["loop"] = {{"length", launch.loopLength}, {"pages", launch.loopPages}};
  if (launch.starts)
    json["starts"] = *launch.starts;
  if (launch.streams)
    json["streams"] = *launch.streams;
}
static void from_json(const Json &json, Collective &collective) {
  const auto *kind = std::ranges::find(kCollectiveNames, json.at("collective").get<std::string>());
  if (kind == kCollectiveNames.end())
    fail("the collective ", excerpt(json.at("collective")), " is unknown");
  collective = {static_cast<Collective::Kind>(kind - kCollectiveNames.begin()), int{whole(json.at("row_bytes"))}, {}};
  for (const Json &bytes : json.at("part_bytes").get_ref<const Json::array_t &>())
    collective.partBytes.push_back(int{whole(bytes)});
}
static void from_json(const Json &json, Launch &launch) {
  if (json.contains("collective")) {
    launch = {0, {json.at("rows").get<Formula>()}, {json.at("pointer").get<Address>()}, json.at("collective"), 0, {}};
    launch.collective = json.get<Collective>();
    return;
  }
  launch = {whole(json.at("kernel")),       json.at("blocks"),    json.at("pointers"), json.at("label"),
            whole(json.at("weight_bytes")), json.at("selections")};
  if (json.contains("loop")) {
    launch.loopLength = whole(json.at("loop").at("length"));
    launch.loopPages = whole(json.at("loop").at("pages"));
  }
  if (json.contains("starts"))
    launch.starts = int{whole(json.at("starts"))};
  if (json.contains("streams"))
    launch.streams = json.at("streams").get<ExpertLayer>();
}

static void to_json(Json &json, const Decoding &decoding) {
  json = {{"rows", decoding.rows}, {"chunk_tokens", decoding.chunkTokens}, {"chunk_depth", decoding.chunkDepth}};
}
static void from_json(const Json &json, Decoding &decoding) {
  decoding = {whole(json.at("rows")), whole(json.at("chunk_tokens")), whole(json.at("chunk_depth"))};
}

static void to_json(Json &json, const Program &program) {
  json = {{"name", program.name},
          {"max_tokens", program.maxTokens},
          {"scratch_bytes", program.scratchBytes},
          {"launches", program.launches},
          {"decoding", program.decoding}};
  if (program.maxContext)
    json["max_context"] = *program.maxContext;
  if (program.guessLaunches > 0)
    json["guess_launches"] = program.guessLaunches;
}
static void from_json(const Json &json, Program &program) {
  program = {json.at("name"),     whole(json.at("max_tokens")), std::nullopt, whole(json.at("scratch_bytes")),
             json.at("launches"), json.at("decoding")};
  if (json.contains("max_context"))
    program.maxContext = int{whole(json.at("max_context"))};
  if (json.contains("guess_launches"))
    program.guessLaunches = int{whole(json.at("guess_launches"))};
  program.streams = std::ranges::any_of(program.launches, [](const Launch &each) { return each.streams.has_value(); });
}

static void to_json(Json &json, const ExpertMatrix &matrix) {
  json = {{"kernel", matrix.kernel},
          {"blocks", matrix.blocks},
          {"host_bytes", matrix.hostBytes},
          {"gpu_bytes", matrix.gpuBytes}};
}
static void from_json(const Json &json, ExpertMatrix &matrix) {
  matrix = {whole(json.at("kernel")), whole(json.at("blocks")), whole(json.at("host_bytes")),
            whole(json.at("gpu_bytes"))};
}

static void to_json(Json &json, const ExpertPool &pool) {
  json = {{"experts", pool.layerExperts}, {"picks", pool.picks}, {"matrices", pool.matrices}, {"layers", pool.layers}};
}
static void from_json(const Json &json, ExpertPool &pool) {
  pool = {whole(json.at("experts")), whole(json.at("picks")), json.at("matrices"), {}};
  for (const Json &layer : json.at("layers").get_ref<const Json::array_t &>()) {
    std::vector<int64_t> &starts = pool.layers.emplace_back();
    for (const Json &start : layer.get_ref<const Json::array_t &>())
      starts.push_back(whole(start));
  }
}

static void to_json(Json &json, const HostProgram &host) {
  json = host.program;
  json["layer"] = host.layer;
}
static void from_json(const Json &json, HostProgram &host) { host = {json.at("layer"), json}; }

static void to_json(Json &json, const Offload &offload) {
  json = {{"weight_bytes", offload.weightBytes},
          {"mailbox_bytes", offload.mailboxBytes},
          {"pools", offload.pools},
          {"kernels", offload.kernels},
          {"programs", offload.programs}};
}
static void from_json(const Json &json, Offload &offload) {
  offload = {whole(json.at("weight_bytes")), whole(json.at("mailbox_bytes")), json.at("pools"), json.at("kernels"),
             json.at("programs")};
}

static void to_json(Json &json, const DraftEntry &draft) {
  json = {{"programs", draft.programs}, {"weight_bytes", draft.weightBytes}, {"row_bytes", draft.rowBytes}};
  if (draft.hostWeightBytes > 0)
    json["host_weight_bytes"] = draft.hostWeightBytes;
}
static void from_json(const Json &json, DraftEntry &draft) {
  draft = {json.at("programs").get<std::vector<Program>>(), whole(json.at("weight_bytes")), whole(json.at("row_bytes")),
           whole(json.value("host_weight_bytes", Json(0)))};
}

// NOLINTEND(readability-identifier-naming,misc-use-anonymous-namespace)

namespace {

std::vector<int> tokenIds(const Json &list) {
  std::vector<int> ids;
  for (const Json &id : list.get_ref<const Json::array_t &>())
    ids.push_back(whole(id));
  return ids;
}

bool isInside(const Address &address, const Plan &plan, const Program &program) {
  if (address.space == Space::Pool)
    return plan.offload.has({address.group, 0}) && address.offset >= 0 &&
           address.offset < std::ssize(plan.offload.pools[address.group].matrices);
  if (address.group < 0 || address.group >= std::ssize(plan.cacheGroups))
    return false;
  const int64_t stateBytes = int64_t{4} * plan.stateWidth;
  const std::array<int64_t, kSpaceCount> sizes = {plan.weightBytes,
                                                  program.scratchBytes,
                                                  plan.cacheGroups[address.group].rowBytes,
                                                  int64_t{4} * plan.vocabulary,
                                                  1,
                                                  stateBytes,
                                                  stateBytes,
                                                  plan.offload.mailboxBytes,
                                                  int64_t{4} * plan.offload.experts(),
                                                  0,
                                                  plan.offload.weightBytes};
  return address.offset >= 0 && address.offsetPerRow >= 0 &&
         address.offset < sizes[static_cast<size_t>(address.space)] - address.offsetPerRow;
}

void checkCollective(const Collective &collective, Address rows, const Plan &plan, const Program &program) {
  const std::vector<int64_t> &parts = collective.partBytes;
  if (collective.rowBytes < 1 || parts.empty() != (collective.kind == Collective::Kind::AllReduce) ||
      std::ranges::any_of(
          parts, [](int64_t bytes) { return bytes < 1; }) ||
      std::reduce(parts.begin(), parts.end()) > collective.rowBytes)
    fail("a collective's ", parts.size(), " parts do not fit its rows of ", collective.rowBytes, " bytes");
  if (rows.space == Space::Weights || !isInside(rows, plan, program))
    fail("a collective points outside its memory");
}

/// A host shares only the mailbox and the places with its GPU.
bool reaches(Space space, bool onHost) {
  return onHost ? space == Space::Scratch || (space >= Space::Mailbox && space != Space::Pool)
                : space != Space::HostWeights;
}

void checkHandOver(const Launch &launch, const Plan &plan, const Program &program, bool onHost) {
  const std::vector<HostProgram> &hosts = plan.offload.programs;
  if (const std::optional<int> host = launch.starts;
      host && (*host < 0 || *host >= std::ssize(hosts) || hosts[*host].program.maxTokens < program.maxTokens))
    fail("a launch starts the host's program ", *host, ", which is missing or takes too few tokens");
  if (launch.streams && !plan.offload.has(*launch.streams))
    fail("a launch streams a layer that no pool has");
  if (!std::ranges::all_of(launch.pointers, [&](const Address &address) { return reaches(address.space, onHost); }) ||
      (onHost && launch.collective))
    fail("a launch of the program ", program.name, " is for another device");
}

void checkLaunch(const Launch &launch, const Plan &plan, const Program &program, bool onHost) {
  const std::vector<Kernel> &kernels = onHost ? plan.offload.kernels : plan.kernels;
  checkHandOver(launch, plan, program, onHost);
  if (launch.collective)
    return checkCollective(*launch.collective, launch.pointers.front(), plan, program);
  const auto inside = [&](const Address &address) { return isInside(address, plan, program); };
  if (launch.kernel < 0 || launch.kernel >= std::ssize(kernels))
    fail("a launch names kernel ", launch.kernel, " of ", kernels.size());
  if (launch.blocks.empty() || launch.blocks.size() > kMaxParts || launch.pointers.size() > kMaxPointers)
    fail("a launch has ", launch.blocks.size(), " parts and ", launch.pointers.size(), " pointers");
  if (launch.loopLength < 0 || launch.loopLength > program.launches.data() + program.launches.size() - &launch ||
      (launch.loopLength > 0 && launch.loopPages < 1))
    fail("a loop has ", launch.loopLength, " launches and pieces of ", launch.loopPages, " pages");
  if (!std::ranges::all_of(launch.pointers, inside) ||
      !std::ranges::all_of(launch.selections, [&](const Selection &s) { return !s.counter || inside(*s.counter); }))
    fail("a launch of ", kernels[launch.kernel].name, " points outside its memory");
}

void checkProgram(const Program &program, const Plan &plan, bool onHost) {
  if (program.maxTokens < 1 || program.decoding.rows < 1 || program.scratchBytes < 0 || program.guessLaunches < 0)
    fail("a size of program ", program.name, " is not positive");
  for (const Launch &launch : program.launches)
    checkLaunch(launch, plan, program, onHost);
}

void checkCacheGroups(const std::vector<CacheGroup> &groups) {
  constexpr int kMaxTokensPerRow = 1 << 16;
  constexpr int64_t kMaxRowBytes = 1 << 28; // so that the bytes of all groups' rows fit 63 bits
  if (groups.empty() || groups.size() > kMaxCacheGroups)
    fail("it has ", groups.size(), " cache groups, and must have 1 to ", kMaxCacheGroups);
  for (const CacheGroup &group : groups) {
    if (group.rowBytes < 0 || group.tokensPerRow < 1 || group.window < 0)
      fail("a size of a cache group is not positive");
    if (group.rowBytes > kMaxRowBytes || group.tokensPerRow > kMaxTokensPerRow)
      fail("a cache group has rows of ", group.rowBytes, " bytes for ", group.tokensPerRow, " tokens each");
  }
}

/// What the windows of a sequence hold at most while it decodes up to this length.
int64_t windowBytes(const Plan &plan, int tokens) {
  int64_t bytes = 0;
  for (const CacheGroup &group : plan.cacheGroups)
    bytes += group.window == 0 ? 0 : group.mostPages(tokens, 1) * group.pageBytes();
  return bytes;
}

void checkPlan(const Plan &plan) {
  checkCacheGroups(plan.cacheGroups);
  if (plan.vocabulary < 1 || plan.maxContext < 1 || plan.weightBytes < 0 || plan.draft.weightBytes < 0 ||
      plan.draft.rowBytes < 0)
    fail("a size is not positive");
  if (plan.programs.empty())
    fail("it has no program");
  if (const std::optional<int> kernel = plan.redrawKernel;
      kernel && (*kernel < 0 || *kernel >= std::ssize(plan.kernels)))
    fail("redraw_kernel names kernel ", *kernel, " of ", plan.kernels.size());
  if (constexpr int kMaxStateWidth = 1 << 24;
      plan.stateWidth < (plan.hasDraft() ? 1 : 0) || plan.stateWidth > kMaxStateWidth)
    fail("it keeps states of ", plan.stateWidth, " values for its draft");
  for (const Program *program : plan.allPrograms())
    checkProgram(*program, plan, /*onHost=*/false);
  for (const HostProgram &host : plan.offload.programs)
    checkProgram(host.program, plan, /*onHost=*/true);
}

} // namespace

std::vector<const Program *> Plan::allPrograms() const {
  std::vector<const Program *> all;
  for (const std::vector<Program> *entry : {&programs, &draft.programs})
    for (const Program &program : *entry)
      all.push_back(&program);
  return all;
}

Plan Plan::withoutDraftSteps() const {
  Plan model = *this;
  model.weightBytes -= draft.weightBytes;
  model.cacheGroups.front().rowBytes -= draft.rowBytes;
  model.draft = {};
  return model;
}

Plan Plan::withoutDraft() const {
  Plan model = withoutDraftSteps();
  model.offload.weightBytes -= draft.hostWeightBytes;
  model.stateWidth = 0;
  return model;
}

std::string Plan::describeContextLimit() const {
  const std::string limit = concat("the model's limit of ", maxContext);
  return contextKey.empty() ? limit
                            : concat(limit, ", its ", contextKey, ", beyond which it attends in a way that mlac lacks");
}

int64_t Plan::cacheBytesPerToken() const {
  int64_t bytes = 0;
  for (const CacheGroup &group : cacheGroups)
    bytes += group.window == 0 ? divideUp(group.rowBytes, group.tokensPerRow) : 0;
  return bytes;
}

int64_t Plan::cacheBytesPerSequence() const { return windowBytes(*this, maxContext); }

int64_t Plan::cacheBytesFor(int tokens) const { return tokens * cacheBytesPerToken() + windowBytes(*this, tokens); }

int64_t Plan::cacheTokensIn(int64_t bytes) const {
  const int64_t wholeBytes = std::max<int64_t>(cacheBytesFor(maxContext), 1);
  const auto lengths = std::views::iota(0, maxContext);
  const auto rest = std::ranges::partition_point(
      lengths, [&](int length) { return cacheBytesFor(length + 1) <= bytes % wholeBytes; });
  return bytes / wholeBytes * maxContext + (rest - lengths.begin());
}

std::string Plan::serialise() const {
  Json json = {{"vocabulary", vocabulary},    {"max_context", maxContext}, {"context_key", contextKey},
               {"draws_tokens", drawsTokens}, {"end_tokens", endTokens},   {"weight_bytes", weightBytes},
               {"cache_groups", cacheGroups}, {"kernels", kernels},        {"programs", programs}};
  if (redrawKernel)
    json["redraw_kernel"] = *redrawKernel;
  if (stateWidth > 0)
    json["state_width"] = stateWidth;
  if (hasDraft())
    json["draft"] = draft;
  if (offloads())
    json["offload"] = offload;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

Plan Plan::parse(std::string_view text, const std::string &origin, int version) {
  Json json = parseJsonObject(text, origin);
  try {
    upgradePlan(json, version);
    Plan plan = {whole(json.at("vocabulary")),
                 whole(json.at("max_context")),
                 tokenIds(json.at("end_tokens")),
                 whole(json.at("weight_bytes")),
                 json.at("cache_groups"),
                 json.at("kernels"),
                 json.at("programs"),
                 json.at("context_key"),
                 json.at("draws_tokens")};
    if (json.contains("redraw_kernel"))
      plan.redrawKernel = int{whole(json.at("redraw_kernel"))};
    if (json.contains("state_width"))
      plan.stateWidth = int{whole(json.at("state_width"))};
    if (json.contains("draft"))
      plan.draft = json.at("draft").get<DraftEntry>();
    if (json.contains("offload")) {
      plan.offload = json.at("offload").get<Offload>();
      checkOffload(plan);
    }
    checkPlan(plan);
    if (plan.hasDraft())
      checkPlan(plan.withoutDraftSteps());
    return plan;
  } catch (const std::exception &error) {
    fail(origin, " is damaged: ", error.what());
  }
}

} // namespace mlac
