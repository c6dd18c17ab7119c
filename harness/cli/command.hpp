#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "engine/core/registry.hpp"
#include "harness/cli/console.hpp"

namespace lockstep::cli {

using Json = nlohmann::ordered_json;

enum class Exit : uint8_t {
  good = 0,        ///< Checked and good.
  mismatch = 1,    ///< A mismatch, regression, crash or hang was found.
  bad_input = 2,   ///< Bad usage or unreadable input.
  no_verdict = 3,  ///< Nothing could run.
};

/// Declares a command's arguments. It keeps the parser's heavy header out of the commands' files.
/// A name without dashes is positional. A variable's value on entry is its default.
class Options {
 public:
  virtual ~Options() = default;
  virtual void flag(const std::string& name, bool& value, const std::string& help) = 0;
  virtual void text(const std::string& name, std::string& value, const std::string& help,
                    const std::vector<std::string>& choices = {}) = 0;
  /// A file that is read or written, and that --json must therefore not replace.
  virtual void file(const std::string& name, std::string& value, const std::string& help) = 0;
  /// The option may be repeated.
  virtual void texts(const std::string& name, std::vector<std::string>& values,
                     const std::string& help) = 0;
  virtual void number(const std::string& name, std::optional<int>& value, int min,
                      const std::string& help) = 0;
  /// A finite number from `min` to `max`.
  virtual void real(const std::string& name, std::optional<double>& value, double min, double max,
                    const std::string& help) = 0;
};

/// Prints its results, and adds its keys to the JSON document.
using Action = std::function<Exit(Console&, Json&)>;

struct Command {
  std::string name;
  std::string summary;
  std::string example;
  /// Declares the options, and returns what to do once they are parsed.
  Action (*define)(Options&) = nullptr;
  /// It takes --junit, and annotates a GitHub job. Both are made from its JSON document.
  bool reports_to_ci = false;
};

std::string text_of(const Json& document);

/// The whole program. `arguments` leaves out its name.
Exit run(const std::vector<std::string>& arguments, Console& console);

}  // namespace lockstep::cli
