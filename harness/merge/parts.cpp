#include "harness/merge/parts.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "engine/base/error.hpp"
#include "engine/base/text.hpp"

namespace lockstep::merge {
namespace {

using Names = std::vector<std::string>;

nlohmann::json hardware_of(const Json& document) {
  nlohmann::json hardware = nlohmann::json::object();
  if (document.at("command") == "gate") {
    static const std::set<std::string> of_the_host{"host_name", "num_cpus", "caches", "processor"};
    for (const auto& [name, device] : document.at("head").at("machine").items()) {
      if (!of_the_host.contains(name)) hardware[name]["device"] = device;
    }
    return hardware;
  }
  for (const auto& [name, backend] : document.at("environment").at("backends").items()) {
    if (backend.contains("unavailable")) continue;
    hardware[name] = backend;
    hardware[name].erase("threads");
  }
  if (hardware.size() == 1 && hardware.contains("ref")) {
    hardware["ref"]["device"] = document["environment"].at("processor");
  }
  return hardware;
}

std::string name_of(const nlohmann::json& hardware) {
  Names devices;
  for (const auto& [name, backend] : hardware.items()) {
    const std::string device = backend.value("device", name);
    if (name == "ref" && hardware.size() > 1) continue;
    if (std::ranges::count(devices, device) == 0) devices.push_back(device);
  }
  return devices.empty() ? "no device" : join(devices, " + ");
}

Part part_of(const std::string& file, Json document) {
  require(document.is_object() && document.contains("command"), "it is not a result of Lockstep");
  require(document.at("schema") == 1, "it has version {}, and this program reads 1",
          document["schema"].dump());
  const std::string command = document["command"];
  require(command == "check" || command == "fuzz" || command == "gate",
          "it is a result of `{}`, and only those of check, fuzz and gate merge", command);
  require(document.at("verdict").get<std::string>() != "incomplete",
          "its run was killed, or has not finished; run that shard again");
  require(!document.contains("error"), "its run ended early: {}", document.value("error", ""));
  require(document.contains("selection"), "it holds no results to merge");
  require(!document.contains("devices") || (document["devices"].size() == 1 && command != "gate"),
          "it is already merged; give the files that it was made from");
  require(document.at(command == "gate" ? "comparisons" : "results").is_array() &&
              document["selection"].is_object() && document.at("setup").is_object() &&
              document.at("environment").at("commit").is_string(),
          "it is damaged");
  Part part{.file = file, .hardware = hardware_of(document)};
  part.device = name_of(part.hardware);
  if (document.contains("shard")) {
    part.index = document["shard"].at("index");
    part.count = document["shard"].at("count");
    require(part.index >= 1 && part.index <= part.count, "there is no shard {}/{}", part.index,
            part.count);
  }
  part.document = std::move(document);
  return part;
}

Part read_part(const std::string& file) {
  Json document = read_json(file);
  try {
    return part_of(file, std::move(document));
  } catch (const Json::exception& error) {
    fail("{}: the file is damaged: {}", file, reason_of(error));
  } catch (const InputError& error) {
    fail("{}: {}", file, error.what());
  }
}

/// What the results of every device must have in common.
Json common_facts(const Part& part) {
  const Json& environment = part.document["environment"];
  Json facts{{"command", part.document["command"]},
             {"version", environment.value("version", Json())},
             {"commit", environment["commit"]}};
  facts.update(part.document["selection"]);
  facts.erase("case_ids");  // a partial plug-in has only the cases of its own ops
  return facts;
}

Json facts_of_run(const Part& part) {
  Json facts{{"number of shards", part.count}, {"backends", Json::array()}};
  for (const auto& backend : part.hardware.items()) facts["backends"].push_back(backend.key());
  facts.update(part.document["setup"]);
  facts["case_ids"] = part.document["selection"].value("case_ids", Json());
  return facts;
}

void require_alike(const std::vector<Part>& parts, Json (*facts_of)(const Part&)) {
  const Json first = facts_of(parts[0]);
  for (const Part& part : parts) {
    const Json facts = facts_of(part);
    Json either = first;
    either.update(facts);
    for (const auto& fact : either.items()) {
      const Json expected = first.value(fact.key(), Json());
      const Json actual = facts.value(fact.key(), Json());
      require(expected == actual, "{} and {} do not belong together: they differ in {} ({} and {})",
              parts[0].file, part.file, fact.key(), expected.dump(), actual.dump());
    }
  }
}

/// Devices of one name may differ in their libraries, and are then numbered.
void label_devices(std::vector<Part>& parts) {
  std::map<std::string, std::map<nlohmann::json, int>> by_name;
  for (const Part& part : parts) by_name[part.device][part.hardware];
  for (auto& [name, kinds] : by_name) {
    int number = 0;
    for (auto& kind : kinds) kind.second = ++number;
  }
  for (Part& part : parts) {
    const auto& kinds = by_name.at(part.device);
    if (kinds.size() > 1) part.device += fmt::format(" #{}", kinds.at(part.hardware));
  }
}

void require_complete(const Shards& run, bool others) {
  const std::string where = others ? " of " + run[0].device : "";
  for (size_t i = 1; i < run.size(); ++i) {
    require(run[i].index != run[i - 1].index, "{} and {} are both shard {}/{}{}", run[i - 1].file,
            run[i].file, run[i].index, run[i].count, where);
  }
  const int64_t absent = run[0].count - std::ssize(run);
  if (absent == 0) return;
  constexpr int64_t most_named = 10;
  Names missing;
  for (int64_t index = 1; std::ssize(missing) < std::min(absent, most_named); ++index) {
    if (std::ranges::binary_search(run, index, {}, &Part::index)) continue;
    missing.push_back(fmt::format("{}/{}", index, run[0].count));
  }
  fail("missing beside {}: shard {}{}{}{}", run[0].file, join(missing),
       absent > most_named ? fmt::format(" and {} more", absent - most_named) : "", where,
       others ? "; if one run was spread over unlike devices, give --any-device" : "");
}

}  // namespace

std::vector<Shards> read_runs(const Names& files, bool any_device) {
  require(!files.empty(), "name the files to merge");
  std::vector<Part> parts(files.size());
  std::ranges::transform(files, parts.begin(), read_part);
  require_alike(parts, common_facts);
  label_devices(parts);

  std::map<std::string, Shards> by_device;
  for (Part& part : parts) by_device[any_device ? "" : part.device].push_back(std::move(part));
  std::vector<Shards> runs;
  for (auto& [device, run] : by_device) {
    std::ranges::stable_sort(run, {}, &Part::index);
    require_alike(run, facts_of_run);
    require_complete(run, by_device.size() > 1);
    runs.push_back(std::move(run));
  }
  return runs;
}

}  // namespace lockstep::merge
