#include "support/Json.h"

#include "support/PythonJson.h"
#include "test/unit/Refuses.h"
#include "test/unit/TemporaryFolder.h"

namespace mlac {
namespace {

auto parsing(const std::string &text) {
  return [=] { return parseJsonObject(text, "config.json"); };
}

std::string nested(int depth) { return "{\"a\":" + std::string(depth - 1, '[') + std::string(depth - 1, ']') + "}"; }

TEST(Json, TakesCommentsAndAByteOrderMark) {
  EXPECT_EQ(parsing("\xef\xbb\xbf{\"a\": 1 /* one */}")(), Json({{"a", 1}}));
}

TEST(Json, DepthIsLimited) {
  EXPECT_TRUE(parsing(nested(kMaxJsonDepth))().contains("a"));
  EXPECT_THAT(parsing(nested(kMaxJsonDepth + 1)), refuses("config.json nests deeper than the limit of 64"));
  EXPECT_THAT(parsing(nested(1'000'000)), refuses("nests deeper"));
}

TEST(Json, BracketsInAStringAreNoNesting) {
  const std::string brackets(2 * kMaxJsonDepth, '[');
  EXPECT_EQ(parsing(R"({"a": "\")" + brackets + "\"}")().at("a"), '"' + brackets);
}

TEST(Json, RefusalsNameTheOriginAndTheCause) {
  EXPECT_THAT(parsing("{\n\"a\": }"), refuses("config.json is not valid JSON: parse error at line 2"));
  EXPECT_THAT(parsing(""), refuses("config.json is not valid JSON"));
  EXPECT_THAT(parsing("{\"a\": 1e999}"), refuses("config.json is not valid JSON"));
  EXPECT_THAT(parsing("[1, 2]"), refuses("config.json must hold a JSON object, not [1,2]"));
  EXPECT_THAT(parsing("\xff\xfe{"), refuses("config.json is in UTF-16"));
}

TEST(Json, FileSizeIsLimited) {
  const TemporaryFolder folder;
  writeFile(folder / "a.json", "{\"a\": 1}");
  EXPECT_EQ(readJsonObject(folder / "a.json", 8).at("a"), 1);
  EXPECT_THAT([&] { readJsonObject(folder / "a.json", 7); }, refuses("a.json is larger than the limit of 7 bytes"));
}

TEST(Json, ExcerptsAreShortAndPrintable) {
  EXPECT_EQ(excerpt(std::string(200, 'x')), '"' + std::string(79, 'x') + "...");
  EXPECT_EQ(excerpt("\n\xff"), R"("\n\ufffd")");
}

TEST(Json, AnExcerptIsTheStartOfAnyLongValue) {
  for (const Json &value :
       {Json(std::vector(100, Json({{"a", {1, "b"}}}))), Json({{std::string(83, 'k') + "\u20ac", 1}})})
    EXPECT_EQ(excerpt(value), value.dump().substr(0, 80) + "...");
}

TEST(Json, AQuoteInACommentDoesNotHideNesting) {
  EXPECT_THAT(parsing("/* \" */" + nested(kMaxJsonDepth + 1)), refuses("nests deeper"));
  EXPECT_THAT(parsing("// 5\" disk\n" + nested(kMaxJsonDepth + 1)), refuses("nests deeper"));
}

TEST(PythonJson, HasNumbersThatAreNotFinite) {
  const std::string text = R"({"a":[0,Infinity,1,{"b":-Infinity}],"c":NaN,"d":"\" NaN","e":2})";
  const Json value = parsePythonJsonObject("/* \" */" + text, "config.json");
  EXPECT_EQ(value["a"][1], std::numeric_limits<double>::infinity());
  EXPECT_EQ(excerpt(value), text);
  EXPECT_THAT(parsing(text), refuses("config.json is not valid JSON"));
}

TEST(PythonJson, ALiteralIsAWholeValue) {
  for (const std::string value : {"1NaN", "NaN1", "-NaN", "--Infinity", "Infinity.5", "NaNNaN", "nan", "{NaN: 1}"})
    EXPECT_THAT([&] { parsePythonJsonObject("{\"a\": " + value + "}", "config.json"); }, refuses("not valid JSON"))
        << value;
}

TEST(PythonJson, ErrorsKeepTheirPlace) {
  EXPECT_THAT([] { parsePythonJsonObject(R"({"a": -Infinity, ?})", "config.json"); }, refuses("line 1, column 18"));
}

} // namespace
} // namespace mlac
