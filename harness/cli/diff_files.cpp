#include "harness/cli/diff_files.hpp"

#include <algorithm>

#include "engine/base/output.hpp"
#include "harness/diff/golden.hpp"
#include "harness/diff/items.hpp"
#include "harness/diff/logits.hpp"
#include "harness/diff/value_pairing.hpp"

namespace lockstep::cli {
namespace {

FileKind name_map_file() {
  return {"a map that Lockstep wrote",
          [](const std::filesystem::path& file) { return file_starts_with(file, map_heading); }};
}

}  // namespace

void DiffFiles::define(Options& options) {
  options.output("--write-map", map_to_write,
                 "Write which tensors were paired, as a file for --map");
  options.texts(
      "--raw-type", raw.types,
      "The type in .bin and .raw files, such as bf16, or NAME=TYPE (default: the partner's)");
  options.texts("--raw-shape", raw.shapes,
                "Their shape, such as 1,-1,768, or NAME=SHAPE (default: the partner's)");
  options.text(
      "--logits", logits,
      "The tensor whose top-1 agreement and KL divergence to print (default: by its name)");
}

std::pair<Dump, Dump> DiffFiles::open(Dump expected, const std::string& actual,
                                      const std::vector<NameRule>& map, Dump* noise) const {
  if (!map_to_write.empty()) require_replaceable(map_to_write, name_map_file());
  std::pair dumps{std::move(expected), open_values(actual)};
  read_raw_files(dumps.first, dumps.second, map, raw, noise);
  return dumps;
}

std::vector<std::string> DiffFiles::finish(const DiffReport& diff, Checklist& items,
                                           Json& document) const {
  const Matching& matching = diff.matching;
  std::vector<std::string> lines;
  const std::optional<LogitsReport> report = compare_logits(matching, logits);
  document["logits"] = report ? to_json(*report) : Json();
  if (report) lines.push_back(describe(*report));
  if (report) doubt_other_predictions(items, diff, *report);

  Json guessed = Json::array();
  for (const Matching::Pair& pair : matching.pairs) {
    if (pair.by == PairedBy::name) continue;
    guessed.push_back({{"expected", pair.expected->name},
                       {"actual", pair.actual->name},
                       {"by", pair.by == PairedBy::values ? "values" : "place"}});
  }
  if (map_to_write.empty()) {
    if (!guessed.empty()) lines.emplace_back("names: --write-map FILE keeps these pairs for --map");
  } else if (const std::string text = map_of(matching); text.empty()) {
    lines.push_back(fmt::format("names: nothing was paired, so {} is not written", map_to_write));
  } else {
    write_output(map_to_write, name_map_file(), text);
    lines.push_back(fmt::format("names: the pairs are in {}, for --map", map_to_write));
  }
  document["guessed_pairs"] = std::move(guessed);
  return lines;
}

}  // namespace lockstep::cli
