#include "harness/results/document.hpp"

#include "engine/core/machine.hpp"
#include "harness/results/build_info.hpp"

namespace lockstep {

Json new_document(const std::string& command) {
  return {{"schema", 1},
          {"command", command},
          {"verdict", "incomplete"},
          {"items", nullptr},
          {"not_judged", Json::array()},
          {"waived", Json::array()},
          {"environment",
           {{"version", build_version()},
            {"commit", build_commit()},
            {"processor", processor_name()},
            {"threads", thread_count()},
            {"backends", Json::object()}}}};
}

void add_verdict(Json& document, const Checklist& list) {
  if (list.verdict() != Verdict::pass || document["verdict"] == "incomplete") {
    document["verdict"] = to_string(list.verdict());
  }
  document["items"] = {{"passed", list.count(State::passed)},
                       {"failed", list.count(State::failed)},
                       {"not_judged", list.count(State::not_judged)},
                       {"waived", list.count(State::waived)}};
  for (const Item& item : list.items()) {
    const bool waived = item.state() == State::waived;
    if (item.reported || (!waived && item.state() != State::not_judged)) continue;
    document[waived ? "waived" : "not_judged"].push_back(to_entry(item));
  }
}

Json to_entry(const Item& item) {
  return {{"kind", item.kind}, {"name", item.name}, {"details", item.details()}};
}

FileKind result_file() {
  const auto holds = [](const std::filesystem::path& file) {
    const Json top = top_level_of(file);
    return top.contains("schema") && top.contains("command");
  };
  return {.name = "a result of Lockstep", .holds = holds, .states_verdict = true};
}

}  // namespace lockstep
