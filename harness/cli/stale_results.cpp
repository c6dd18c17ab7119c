#include "harness/cli/stale_results.hpp"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "engine/base/file.hpp"
#include "harness/cli/ci_report.hpp"

namespace lockstep::cli {
namespace {

/// The existing file that `flag` names, unless it is also given as an input.
std::string output_file(const std::vector<std::string>& arguments, const std::string& flag) {
  std::string file;
  for (size_t i = 0; i < arguments.size() && arguments[i] != "--"; ++i) {
    if (arguments[i] == flag && i + 1 < arguments.size()) file = arguments[i + 1];
    if (arguments[i].starts_with(flag + "=")) file = arguments[i].substr(flag.size() + 1);
  }
  std::error_code unreadable;
  if (!std::filesystem::is_regular_file(file, unreadable)) return "";
  const auto names_it = [&](const std::string& word) {
    return same_file(word, file) || same_file(word.substr(word.find('=') + 1), file);
  };
  return std::ranges::count_if(arguments, names_it) > 1 ? "" : file;
}

}  // namespace

void replace_stale_results(const std::vector<std::string>& arguments, const Json& document) {
  if (const std::string file = output_file(arguments, "--json"); !file.empty()) {
    const Json old = Json::parse(read_file(file), nullptr, false);
    if (old.contains("schema") && old.value("command", Json()) == document.at("command")) {
      write_file(file, text_of(document));
    }
  }
  if (const std::string file = output_file(arguments, "--junit"); !file.empty()) {
    if (read_file(file).find(R"( package="lockstep" )") != std::string::npos) {
      write_file(file, junit_xml(document, 0));
    }
  }
}

}  // namespace lockstep::cli
