// Gives ctest a verdict for each backend, from one run of `lockstep check` on them all.
//
// usage: split_check FOLDER EXIT_CODE BACKEND...
//
// Reads FOLDER/result.json. Writes FOLDER/BACKEND, with an exit code on its first line and a report
// on the rest.

#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <span>
#include <string>

namespace {

constexpr int skipped = 77;

struct Share {
  int passed = 0;
  int failed = 0;
  std::string report;

  void fail(const nlohmann::json& evidence) {
    constexpr int most_shown = 10;
    if (++failed <= most_shown) report += evidence.dump(1) + "\n";
  }
};

void split(const std::filesystem::path& folder, int exit_code, std::span<char*> backends) {
  const auto document = nlohmann::json::parse(std::ifstream(folder / "result.json"));
  std::map<std::string, Share> shares;
  for (const char* backend : backends) shares[backend] = {};
  const auto fail_all = [&](const nlohmann::json& evidence) {
    for (auto& [name, share] : shares) share.fail(evidence);
  };

  bool blamed = false;
  for (const nlohmann::json& result : document.at("results")) {
    const std::string status = result.at("status");
    if (status == "declined" || status == "unavailable" || status == "known") continue;
    const auto own = shares.find(result.at("backend"));
    if (status == "pass") {
      if (own != shares.end()) ++own->second.passed;
      continue;
    }
    blamed = true;
    own != shares.end() ? own->second.fail(result) : fail_all(result);
  }
  // Any other end, such as a stale golden, leaves every backend unchecked.
  if (exit_code != (blamed ? 1 : 0)) {
    fail_all({{"exit code", exit_code},
              {"error", document.value("error", "")},
              {"errors", document.value("errors", nlohmann::json::array())}});
  }

  for (const auto& [name, share] : shares) {
    std::ofstream(folder / name) << (share.failed > 0   ? 1
                                     : share.passed > 0 ? 0
                                                        : skipped)
                                 << "\n"
                                 << share.report << share.passed << " passed, " << share.failed
                                 << " failed\n";
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc < 4) throw std::invalid_argument("usage: split_check FOLDER EXIT_CODE BACKEND...");
    split(argv[1], std::stoi(argv[2]), {argv + 3, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
