#include "runtime/artifact/Plan.h"

#include "abi/Step.h"
#include "runtime/artifact/Manifest.h"
#include "support/Json.h"
#include "test/unit/Refuses.h"

namespace mlac {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::Property;

constexpr int64_t kWeightBytes = int64_t{9} << 30;

/// Every field has a value of its own, and every space an address at its last byte.
Plan samplePlan() {
  const Launch launch = {.kernel = 1,
                         .blocks = {Formula("tokens 4 ceildiv"), Formula("outputs")},
                         .pointers = {{Space::Weights, kWeightBytes - 4001},
                                      {Space::Scratch, 4095},
                                      {Space::Cache, 51, 1100, 1},
                                      {Space::Logits, 399},
                                      {Space::NextTokens, 0}},
                         .label = "mlp.down_proj",
                         .weightBytes = 777,
                         .selections = {{512, 6, std::nullopt}, {256, 0, Address{Space::Scratch, 16}}},
                         .loopLength = 1,
                         .loopPages = 32};
  return {.vocabulary = 100,
          .maxContext = 2048,
          .endTokens = {2, 99},
          .weightBytes = kWeightBytes,
          .cacheGroups = {{96, 4, 0}, {1152, 1, 128}},
          .kernels = {{"norm", 128, 0, 0},
                      {"matmul", 256, 49152, 64, {{"model.linear", WorkRows::Piece, 3, 5, 7, 11, 13}}}},
          .programs = {{"token", 1, 1024, 4096, {launch}}, {"prompt", 512, std::nullopt, 8192, {}, {300, 64, 2}}},
          .contextKey = "index_topk",
          .drawsTokens = true,
          .redrawKernel = 1,
          .stateWidth = 24,
          .draft = {{{"draft", 8, std::nullopt, 2048, {}, {}, false, 5}}, 4000, 32}};
}

auto parsing(const std::string &text) {
  return [=] { return Plan::parse(text, "plan.json", kArtifactVersion); };
}

/// Parses the sample, with `value` at the JSON pointer `place`.
auto parsingWith(const std::string &place, const Json &value) {
  Json json = Json::parse(samplePlan().serialise());
  json.at(Json::json_pointer(place)) = value;
  return parsing(json.dump());
}

auto parsingLaunchWith(const std::string &place, const Json &value) {
  return parsingWith("/programs/0/launches/0" + place, value);
}

TEST(Plan, EveryFieldSurvivesTheRoundTrip) {
  const auto launch =
      FieldsAre(1, ElementsAre(Property(&Formula::text, "tokens 4 ceildiv"), Property(&Formula::text, "outputs")),
                ElementsAre(FieldsAre(Space::Weights, kWeightBytes - 4001, 0, 0), FieldsAre(Space::Scratch, 4095, 0, 0),
                            FieldsAre(Space::Cache, 51, 1100, 1), FieldsAre(Space::Logits, 399, 0, 0),
                            FieldsAre(Space::NextTokens, 0, 0, 0)),
                "mlp.down_proj", 777,
                ElementsAre(FieldsAre(512, 6, testing::Eq(std::nullopt)),
                            FieldsAre(256, 0, testing::Optional(FieldsAre(Space::Scratch, 16, 0, 0)))),
                1, 32, testing::Eq(std::nullopt), testing::Eq(std::nullopt), testing::Eq(std::nullopt));
  EXPECT_THAT(
      parsing(samplePlan().serialise())(),
      FieldsAre(
          100, 2048, ElementsAre(2, 99), kWeightBytes, ElementsAre(FieldsAre(96, 4, 0), FieldsAre(1152, 1, 128)),
          ElementsAre(FieldsAre("norm", 128, 0, 0, testing::IsEmpty()),
                      FieldsAre("matmul", 256, 49152, 64,
                                ElementsAre(FieldsAre("model.linear", WorkRows::Piece, 3, 5, 7, 11, 13)))),
          ElementsAre(
              FieldsAre("token", 1, 1024, 4096, ElementsAre(launch), FieldsAre(1, 1, 0), false, 0),
              FieldsAre("prompt", 512, std::nullopt, 8192, testing::IsEmpty(), FieldsAre(300, 64, 2), false, 0)),
          "index_topk", true, 1, 24,
          FieldsAre(ElementsAre(FieldsAre("draft", 8, std::nullopt, 2048, testing::IsEmpty(), testing::_, false, 5)),
                    4000, 32, 0),
          testing::Field(&Offload::pools, testing::IsEmpty())));
}

TEST(Plan, AFileCutAnywhereIsRefused) {
  const std::string text = samplePlan().serialise();
  for (size_t length = 0; length <= text.rfind('}'); ++length)
    ASSERT_THAT(parsing(text.substr(0, length)), refuses("plan.json is not valid JSON")) << length;
}

TEST(Plan, AMissingKeyIsNamed) {
  EXPECT_THAT(parsing("{}"), refuses("plan.json is damaged"));
  EXPECT_THAT(parsingWith("/kernels/0", {{"name", "norm"}}), refuses("'threads' not found"));
}

TEST(Plan, TheModelMustRunWithoutTheDraftsShares) {
  EXPECT_THAT(parsingWith("/draft/weight_bytes", 4001), refuses("points outside its memory"));
  EXPECT_THAT(parsingWith("/draft/weight_bytes", -1), refuses("not positive"));
  EXPECT_THAT(parsingWith("/draft/row_bytes", 97), refuses("not positive"));
}

TEST(Plan, TheRedrawKernelMustExist) {
  EXPECT_THAT(parsingWith("/redraw_kernel", 2), refuses("redraw_kernel names kernel 2 of 2"));
}

TEST(Plan, NoKeyHasADefault) {
  for (const auto &[place, key] :
       {std::pair("", "context_key"), std::pair("", "draws_tokens"), std::pair("/kernels/0", "work"),
        std::pair("/programs/0", "decoding"), std::pair("/kernels/1/work/0", "window")}) {
    Json json = Json::parse(samplePlan().serialise());
    json.at(Json::json_pointer(place)).erase(key);
    EXPECT_THAT(parsing(json.dump()), refuses(concat("'", key, "' not found")));
  }
}

TEST(Plan, AWindowCountsForEachSequenceAndTheRestForEachToken) {
  const Plan plan = samplePlan();
  EXPECT_EQ(plan.cacheBytesPerToken(), 24);
  EXPECT_EQ(plan.cacheBytesPerSequence(), 3 * kPageTokens * 1152);
  EXPECT_EQ(plan.cacheTokensIn(2 * plan.cacheBytesFor(2048) + plan.cacheBytesFor(500)), 2 * 2048 + 500);
}

TEST(Plan, NoValueMayHaveAnotherType) {
  const Json leaves = Json::parse(samplePlan().serialise()).flatten();
  ASSERT_GT(leaves.size(), 40U);
  for (const auto &[place, value] : leaves.items())
    EXPECT_THAT(parsingWith(place, value.is_string() ? Json(1) : Json("1")), refuses("plan.json is damaged")) << place;
}

TEST(Plan, SizesMustBePossible) {
  for (const char *place : {"/vocabulary", "/max_context", "/cache_groups/0/tokens_per_row", "/programs/1/max_tokens"})
    EXPECT_THAT(parsingWith(place, 0), refuses("is not positive")) << place;
  for (const char *place :
       {"/weight_bytes", "/cache_groups/0/row_bytes", "/cache_groups/1/window", "/programs/1/scratch_bytes"})
    EXPECT_THAT(parsingWith(place, -1), refuses("is not positive")) << place;
  EXPECT_THAT(parsingWith("/programs", Json::array()), refuses("it has no program"));
}

TEST(Plan, ALaunchNeedsAKernelAndAGrid) {
  EXPECT_THAT(parsingLaunchWith("/kernel", 2), refuses("names kernel 2 of 2"));
  EXPECT_THAT(parsingLaunchWith("/kernel", -1), refuses("names kernel -1 of 2"));
  for (const Json &number : {Json(int64_t{1} << 32), Json(1e39), Json(0.5)})
    EXPECT_THAT(parsingLaunchWith("/kernel", number), refuses("is not a whole number of 32 bits"));
  EXPECT_THAT(parsingLaunchWith("/blocks", Json::array()), refuses("has 0 parts"));
  EXPECT_THAT(parsingLaunchWith("/blocks/0", "tokens +"), refuses("'tokens +' is malformed"));
}

TEST(Plan, ALaunchMustFitTheKernelParameters) {
  const Json address = Json::array({"scratch", 0});
  EXPECT_NO_THROW(parsingLaunchWith("/blocks", Json::array_t(kMaxParts, "1"))());
  EXPECT_NO_THROW(parsingLaunchWith("/pointers", Json::array_t(kMaxPointers, address))());
  EXPECT_THAT(parsingLaunchWith("/blocks", Json::array_t(kMaxParts + 1, "1")),
              refuses(concat(kMaxParts + 1, " parts")));
  EXPECT_THAT(parsingLaunchWith("/pointers", Json::array_t(kMaxPointers + 1, address)),
              refuses(concat(kMaxPointers + 1, " pointers")));
}

TEST(Plan, AnAddressOneByteOutsideItsSpaceIsRefused) {
  const std::vector<std::pair<const char *, int64_t>> damage = {{"/pointers/0/1", kWeightBytes},
                                                                {"/pointers/0/1", -1},
                                                                {"/pointers/1/1", 4096},
                                                                {"/pointers/2/1", 52},
                                                                {"/pointers/2/2", 1101},
                                                                {"/pointers/2/2", -1},
                                                                {"/pointers/2/3", 0},
                                                                {"/pointers/2/3", 2},
                                                                {"/pointers/2/3", -1},
                                                                {"/pointers/3/1", 400},
                                                                {"/pointers/4/1", 1},
                                                                {"/selections/1/counter/1", 4096}};
  for (const auto &[place, offset] : damage)
    EXPECT_THAT(parsingLaunchWith(place, offset), refuses("matmul points outside its memory")) << place;
  EXPECT_THAT(parsingLaunchWith("/pointers/0/0", "stack"), refuses("is in no known space"));
}

/// Parses the sample with a gather for its launch, and with `changes` to that.
auto parsingGatherWith(const Json &changes) {
  Json gather = {{"collective", "all_gather"},
                 {"rows", "outputs"},
                 {"pointer", {"logits", 0}},
                 {"row_bytes", 400},
                 {"part_bytes", {224, 176}}};
  gather.update(changes);
  return parsingLaunchWith("", gather);
}

TEST(Plan, ACollectiveSurvivesTheRoundTrip) {
  const Launch launch = parsing(parsingGatherWith(Json::object())().serialise())().programs[0].launches[0];
  EXPECT_THAT(launch.collective, testing::Optional(FieldsAre(Collective::Kind::AllGather, 400, ElementsAre(224, 176))));
  EXPECT_THAT(launch.blocks, ElementsAre(Property(&Formula::text, "outputs")));
  EXPECT_THAT(launch.pointers, ElementsAre(FieldsAre(Space::Logits, 0, 0, 0)));
}

TEST(Plan, ACollectiveMustFitItsRows) {
  for (const Json &parts : {Json{224, 177}, Json{224, 0}, Json::array()})
    EXPECT_THAT(parsingGatherWith({{"part_bytes", parts}}), refuses("do not fit its rows of 400 bytes")) << parts;
  EXPECT_THAT(parsingGatherWith({{"collective", "all_reduce"}}), refuses("do not fit its rows"));
  EXPECT_THAT(parsingGatherWith({{"collective", "scatter"}}), refuses("is unknown"));
  for (const Json &pointer : {Json{"logits", 400}, Json{"weights", 0}})
    EXPECT_THAT(parsingGatherWith({{"pointer", pointer}}), refuses("points outside its memory")) << pointer;
}

/// Each of its addresses is the last of its space.
Json offloadingPlan() {
  const auto launchAt = [](const Address &address) {
    return Launch{.blocks = {Formula("outputs")},
                  .pointers = {address, {Space::Mailbox, 511}, {Space::Places, 63}},
                  .label = {},
                  .selections = {}};
  };
  Plan plan = samplePlan();
  plan.offload = {.weightBytes = 1600,
                  .mailboxBytes = 512,
                  .pools = {{8, 2, {{1, 3, 100, 90}}, {{0}, {800}}}},
                  .kernels = {{"linear", 1, 0, 16}},
                  .programs = {{{0, 1}, {"host", 1, std::nullopt, 0, {launchAt({Space::HostWeights, 1599})}}}}};
  plan.draft.hostWeightBytes = 800;
  Launch &launch = plan.programs[0].launches[0] = launchAt({Space::Pool, 0});
  launch.starts = 0;
  launch.streams = {0, 1};
  return Json::parse(plan.serialise());
}

TEST(Plan, OffloadedExpertsSurviveTheRoundTrip) {
  const Plan plan = parsing(offloadingPlan().dump())();
  EXPECT_EQ(Json::parse(plan.serialise()), offloadingPlan());
  EXPECT_TRUE(plan.programs[0].streams);
  EXPECT_EQ(plan.withoutDraft().offload.weightBytes, 800);
  EXPECT_EQ(plan.offload.heldBytes(0.25), 4 * 90);
  EXPECT_EQ(plan.offload.transferBytes(/*streams=*/true), 8 * (100 + 90));
}

TEST(Plan, OffloadedExpertsMustLieWithinTheirMemory) {
  const std::string gpu = "/programs/0/launches/0", host = "/offload/programs/0";
  const std::vector<std::pair<std::string, Json>> damage = {{"/offload/pools/0/layers/1/0", 801},
                                                            {"/offload/pools/0/matrices/0/kernel", 2},
                                                            {"/offload/pools/0/picks", 9},
                                                            {gpu + "/starts", 1},
                                                            {gpu + "/streams/1", 2},
                                                            {gpu + "/pointers/0/1", 1},
                                                            {gpu + "/pointers/0/3", 1},
                                                            {gpu + "/pointers/1/1", 512},
                                                            {gpu + "/pointers/2/1", 64},
                                                            {gpu + "/pointers/1/0", "host_weights"},
                                                            {"/programs/0/max_tokens", 2},
                                                            {host + "/max_tokens", 33},
                                                            {host + "/layer/0", 1},
                                                            {host + "/launches/0/kernel", 1},
                                                            {host + "/launches/0/pointers/0/1", 1600},
                                                            {host + "/launches/0/pointers/0/0", "weights"}};
  for (const auto &[place, value] : damage) {
    Json json = offloadingPlan();
    json.at(Json::json_pointer(place)) = value;
    EXPECT_THAT(parsing(json.dump()), refuses("plan.json is damaged")) << place;
  }
}

} // namespace
} // namespace mlac
