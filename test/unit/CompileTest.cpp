#include "driver/Compile.h"

#include "test/unit/TemporaryFolder.h"

#include <gmock/gmock.h>

namespace mlac {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using testing::ThrowsMessage;

constexpr std::string_view kConfig = R"({"model_type": "llama", "vocab_size": 64, "hidden_size": 64,
  "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 64})";

struct CompileTest : testing::Test {
  CompileTest() {
    writeFile(folder / "config.json", kConfig);
    request.arguments.model = folder / "config.json";
    request.arguments.output = folder / "artifact";
    request.arguments.target = "cpu";
    request.arguments.randomSeed = 1;
  }

  TemporaryFolder folder;
  CompileRequest request;
};

TEST_F(CompileTest, TellsItsCallerAllAndPrintsNothing) {
  std::vector<std::pair<Severity, std::string>> diagnostics;
  request.observer.diagnose = [&](Severity severity, const std::string &text) {
    diagnostics.emplace_back(severity, text);
  };
  request.arguments.nvrtc = "idle";
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  const CompileResult result = compile(request);
  EXPECT_EQ(testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr(), "");
  EXPECT_THAT(diagnostics, ElementsAre(Pair(Severity::Warning, HasSubstr("no effect on the cpu target"))));
  EXPECT_THAT(result.summary, HasSubstr("cpu"));
  EXPECT_TRUE(result.hasArtifact && result.hasWeights);
  EXPECT_TRUE(std::filesystem::exists(folder / "artifact/weights-0.bin"));
}

TEST_F(CompileTest, StopsWhenProgressThrowsAndLeavesNothing) {
  request.observer.progress = [](auto...) { fail("enough"); };
  EXPECT_THAT([&] { compile(request); }, ThrowsMessage<Error>("enough"));
  EXPECT_EQ(folder.entries(), 1);
}

TEST_F(CompileTest, TellsWrongUsageFromRefusedInput) {
  request.arguments.arch = "sm_90";
  EXPECT_THAT([&] { compile(request); }, ThrowsMessage<UsageError>(HasSubstr("sm_90 is not supported")));
}

} // namespace
} // namespace mlac
