#include <nlohmann/json.hpp>

#include "engine/backends/backends.hpp"
#include "harness/cli/command.hpp"
#include "harness/probe/survey.hpp"

namespace lockstep::cli {
namespace {

Exit run_doctor(Console& console, Json& document) {
  document["backends"] = Json::array();
  document["problems"] = Json::array();
  for (const Target& target : open_targets(backend_names())) {
    Json entry{{"name", target.name}, {"available", target.backend != nullptr}};
    if (target.backend) {
      std::map<std::string, std::string> facts = target.backend->describe();
      document["environment"]["backends"][target.name] = facts;
      entry["device"] = facts["device"];
      entry["kernels"] = target.backend->kernels().size();
      console.line("{:<7} available: {}; {} kernel rows", target.name, facts["device"],
                   target.backend->kernels().size());
      facts.erase("device");
      for (const auto& [key, value] : facts) console.line("{:<7} {}: {}", "", key, value);
    } else {
      entry["reason"] = target.reason;
      console.line("{:<7} unavailable: {}", target.name, target.reason);
      // A machine may lack a GPU, but the cpu backend should run anywhere.
      if (target.name == "cpu") {
        document["problems"].push_back({{"backend", target.name}, {"problem", target.reason}});
      }
    }
    document["backends"].push_back(std::move(entry));
  }
  return document["problems"].empty() ? Exit::good : Exit::mismatch;
}

const Register<Command> doctor(Command{"doctor", "List the backends, and why any is unavailable",
                                       "lockstep doctor",
                                       [](Options&) { return Action(run_doctor); }});

}  // namespace
}  // namespace lockstep::cli
