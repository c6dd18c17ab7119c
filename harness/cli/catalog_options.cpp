#include "harness/cli/catalog_options.hpp"

#include <set>

#include "engine/core/text.hpp"

namespace lockstep::cli {

void CatalogOptions::declare(Options& options) {
  options.texts("FILTER", filters, "Only the cases whose id contains one of these");
  options.text("--cases", cases, "A folder of your own TOML cases and networks");
  options.text("--golden", golden, "Their goldens (default: 'golden' beside that folder)");
}

Catalog CatalogOptions::load() const {
  namespace fs = std::filesystem;
  if (cases.empty()) {
    return load_catalog(shipped("cases"), golden.empty() ? shipped("golden") : fs::path(golden));
  }
  return load_catalog(cases, golden.empty() ? (fs::path(cases) / ".." / "golden").lexically_normal()
                                            : fs::path(golden));
}

std::string CatalogOptions::flags() const {
  return (cases.empty() ? "" : " --cases " + shell_word(cases)) +
         (golden.empty() ? "" : " --golden " + shell_word(golden));
}

std::string unmatched_filter(const std::string& filter, const std::vector<std::string>& ids) {
  std::set<std::string> words(ids.begin(), ids.end());
  for (const std::string& id : ids) {
    for (size_t start = 0, end = 0; end != std::string::npos; start = end + 1) {
      end = id.find_first_of("/.(", start);
      words.insert(id.substr(start, end - start));
    }
  }
  const std::string guess = nearest(filter, {words.begin(), words.end()});
  return fmt::format("the filter '{}' matches no case; {}", filter,
                     guess.empty() ? "`lockstep check --list` shows them all"
                                   : fmt::format("did you mean '{}'?", guess));
}

Progress progress_on(Console& console) {
  return [&console](std::string_view id, int64_t done, int64_t total) {
    console.progress(id, done, total);
  };
}

}  // namespace lockstep::cli
