// mlac-models: describes an artifact, and keeps the cache of models that are run by name.
#include "driver/store/Compiler.h"
#include "driver/store/Entry.h"
#include "driver/store/Source.h"
#include "runtime/artifact/Manifest.h"
#include "support/Error.h"
#include "support/Units.h"
#include "tools/ModelName.h"
#include "tools/ToolMain.h"
#include "tools/Visible.h"
#include "tools/models/Description.h"

#include <iomanip>
#include <iostream>

using namespace mlac;
using namespace mlac::store;

namespace {

void list(bool asJson) {
  const std::string ownCompiler = Compiler().checksum();
  std::vector<nlohmann::ordered_json> rows;
  for (const Entry &entry : Entry::all()) {
    const Record record = entry.findRecord().value_or(Record());
    const char *state = !entry.findFinished() ? "unfinished" : record.compiler == ownCompiler ? "ready" : "other mlac";
    rows.push_back({{"id", entry.id()},
                    {"model", record.source},
                    {"version", record.version},
                    {"options", record.options},
                    {"state", state},
                    {"bytes", entry.bytes()},
                    {"artifact", entry.artifact().string()}});
  }
  std::ranges::sort(rows, {}, [](const auto &row) { return std::pair(row.at("model"), row.at("id")); });
  if (asJson)
    return printJson(rows);

  const auto printRow = [](const std::string &id, const std::string &size, const std::string &state,
                           const std::string &model) {
    std::cout << std::left << std::setw(14) << id << std::setw(12) << size << std::setw(12) << state << model << '\n';
  };
  printRow("ID", "SIZE", "STATE", "MODEL");
  for (const auto &row : rows) {
    std::string model = row["model"];
    for (const auto &option : row["options"])
      model += " " + option.get<std::string>();
    printRow(row["id"], formatBytes(row["bytes"]), row["state"], visible(model));
  }
}

/// The entry with this ID, or all that were compiled from this model.
std::set<Entry> entriesNamed(const std::string &name) {
  std::set<Entry> entries = Entry::all();
  const std::string source = name.empty() ? "" : Source(name, "").name();
  std::erase_if(entries, [&](const Entry &entry) {
    const std::optional<Record> record = entry.findRecord();
    return entry.id() != name && !(record && record->source == source);
  });
  return entries;
}

void remove(const std::vector<std::string> &names, bool removesAll) {
  if (names.empty() != removesAll)
    throw CLI::ValidationError("remove takes either models and IDs, or --all");
  std::set<Entry> chosen = removesAll ? Entry::all() : std::set<Entry>();
  for (const std::string &name : names) {
    std::set<Entry> named = entriesNamed(name);
    if (named.empty())
      fail("the cache has no ", name, ", so nothing was removed. `mlac-models list` shows what it has");
    chosen.merge(named);
  }
  for (const Entry &entry : chosen) {
    const Entry::Lock lock(entry, [&] { fail(entry.id(), " is being compiled. Stop that first"); });
    const int64_t bytes = entry.bytes();
    entry.remove();
    std::cout << "Removed " << entry.id() << ", " << formatBytes(bytes) << '\n';
  }
}

void show(const std::string &name, bool asJson) {
  const std::set<Entry> entries = Manifest::find(name) ? std::set<Entry>() : entriesNamed(name);
  if (entries.size() > 1)
    fail(name, " is in the cache ", entries.size(), " times. Name one by its ID, which `mlac-models list` shows");
  if (entries.empty() && needsCompiling(name))
    fail(name, " is neither an artifact nor in the cache. `mlac-models add` compiles it");
  const nlohmann::ordered_json description =
      describeArtifact(entries.empty() ? Path(name) : entries.begin()->artifact());
  asJson ? printJson(description) : printDescription(description);
}

} // namespace

int main(int argc, char **argv) {
  CLI::App app("Describes an artifact, and keeps the cache of models that are run by name.", "mlac-models");
  app.require_subcommand(1);
  bool asJson = false, removesAll = false;
  std::string name;
  std::vector<std::string> names;
  ModelName model;
  int device = 0;

  CLI::App *listing = app.add_subcommand("list", "List the compiled models in the cache");
  CLI::App *showing = app.add_subcommand("show", "Describe an artifact, or a model in the cache");
  showing->add_option("model", name, "An artifact, or a cached model's name or ID")->required();
  for (CLI::App *command : {listing, showing})
    command->add_flag("--json", asJson, "Print JSON");
  CLI::App *adding = app.add_subcommand("add", "Compile a model into the cache if needed, and print its path");
  model.declare(*adding);
  model.declareRanks(*adding);
  adding->add_option("--device", device, "Which GPU will run it (default 0)")->check(CLI::NonNegativeNumber);
  CLI::App *removing = app.add_subcommand("remove", "Remove compiled models, and leave their checkpoints");
  removing->add_option("model", names, "A model's name, for all that was compiled from it, or one ID");
  removing->add_flag("--all", removesAll, "Remove every compiled model");

  return toolMain(app, argc, argv, [&] {
    if (*listing)
      list(asJson);
    else if (*showing)
      show(name, asJson);
    else if (*adding)
      std::cout << model.artifact(device).string() << '\n';
    else
      remove(names, removesAll);
  });
}
